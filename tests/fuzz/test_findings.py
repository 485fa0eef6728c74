"""What fuzzing has found, each with others of its kind. No script here is run."""

import pytest
from fuzz import made_up, targets
from fuzz.seeds import SEEDS

from interlock.mcp import framing


@pytest.mark.slow
@pytest.mark.parametrize("name", targets.TARGETS)
def test_a_target_holds_for_its_seeds(name):
    seeds = list(SEEDS[name]())
    assert seeds
    for seed in seeds[:: len(seeds) // 40 + 1]:
        targets.TARGETS[name](seed)


@pytest.mark.parametrize("option", ["-q-", "-\udcff-q", "--=x"])
def test_a_dash_inside_an_option_does_not_end_the_options(option):
    effects = made_up.effects(f"git checkout {option} src/app/main.py")
    assert [effect.path for effect in effects if "lost" in effect.traits] == [
        f"{made_up.WORKSPACE}/src/app/main.py"
    ]
    effects = made_up.effects(f"kubectl exec web {option} ls")
    assert ("kubectl", "exec", "web", option, "ls") in [effect.argv for effect in effects]


@pytest.mark.parametrize("number", [b"1e999", b"-1e999", b"9" * 400 + b".0"], ids=["high", "low", "long"])
def test_a_number_that_cannot_be_written_again_is_refused(number):
    problem = framing.parse(b'{"jsonrpc":"2.0","id":7,"method":"a","params":{"x":%s}}' % number)
    assert (problem.code, problem.id) == (framing.PARSE_ERROR, 7)


def test_a_batch_takes_what_a_single_message_does():
    members = [
        rb'{"jsonrpc":"2.0","id":1,"result":{"text":"cut \ud83d"}}',
        '{ "jsonrpc":"2.0", "method":"é],[" }'.encode(),
    ]
    assert framing.parse(b"[ %s\t,\r\n%s ]" % tuple(members)) == list(map(framing.parse, members))


@pytest.mark.parametrize("options", ["-X", "-HX", "-H-X", "--exec-batch", "-E -x -X"])
def test_the_command_of_fd_starts_where_its_options_end(options):
    effects = made_up.effects(f"fd {options} rm")
    assert [effect.argv[0] for effect in effects if effect.kind == "process.exec"] == ["fd", "rm"]


@pytest.mark.parametrize("options", ["-xrm", "-HXrm", "--exec=rm"])
def test_a_command_that_is_joined_to_the_option_of_fd_is_unknown(options):
    assert "unknown" in [effect.kind for effect in made_up.effects(f"fd {options}")]
