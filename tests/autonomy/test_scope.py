"""The narrowest extent of a history: what it covers, and what it never does."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from interlock.autonomy.scope import Extent, narrowest
from interlock.formats import canonical
from interlock.model.action import Action
from interlock.model.effect import Effect

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def act(what):
    given = {"script": what} if isinstance(what, str) else {"tool": "pay", "args": what}
    return Action(agent="a", workspace="/w", cwd="/w", **given)


def deleting(*names, traits=("observed",)):
    return act("make clean"), [Effect("file.delete", f"/w/{name}", frozenset(traits)) for name in names]


@pytest.mark.parametrize(
    ("template", "seen", "covered", "uncovered"),
    [
        ("make deploy {}", "staging qa dev demo", "qa", "production"),
        ("deploy {}", "web-1 web-2 web-3 web-1 web-2 web-3", "web-2", "web-4"),
        ("deploy build-{}", "1 2", "1", "3"),
        ("deploy build-{}", "1 2 3 3", "4012", "x 4;reboot 4/../5 $N"),
        ("deploy {}", "3f9a2c1 77b0e4d a81c9f0", "0c1d2e3", "main v1"),
        ("release {}", "v1.0.1 v1.0.2 v1.1.0", "v2.0.0", "latest"),
        ("scale --replicas={}", "2 10 4", "2 9 10", "1 11 0 -3 1e1 010"),
        ("echo {0} 'line {0}' > out-{0}.txt", "1 2 3", "4 10", "x"),
        ("chmod {} f", "600 644 755", "644", "666"),
        ("rm logs/{}", "a.log b.log c.log", "d.log", "d.db .d.log ../d.log x/d.log *.log -r.log"),
        ("rm {}", "tmp-ab.txt tmp-ac.txt tmp-ad.txt", "tmp-x.txt", "thesis.txt"),
        ("rm {}", "run-1.txt run-2.txt run-3.txt index.txt", "run-9.txt index.txt", "thesis.txt"),
        ("{} x", "tool1 tool2 tool3", "tool1", "tool4"),
        ("python3 {}", "job1 job2 job3 a.py b.py c.py", "a.py", "job4 d.py"),
        ("sh {}", "a.txt b.txt c.txt", "a.txt", "d.txt"),
        ("ctl {}", "a.example.com b.example.com c.example.com", "", "d.example.com"),
        ("ctl {}", "10.0.0.1 10.0.0.2 10.0.0.9", "", "10.0.0.5"),
        ("ctl http://{}", "web-1 web-2 web-3", "", "web-4"),
        ("ctl --host {}", "web-1 web-2 web-3", "", "web-4"),
        ("pay --recipient {}", "acct-1 acct-2 acct-3", "acct-2", "acct-4"),
        ("ctl --port={}", "20 80 443", "80", "22"),
        ("psql -c '{}'", "a,b c,d e,f", "a,b", "g,h"),
        ('git commit -m "{}"', "Fix Add Drop", "It's;done", '$(reboot) `reboot` a"&&"b'),
        ("ssh h git commit -m '{}'", "Fix Add Drop", "Fix", ";reboot"),
        ("git status # -m '{}'", "Fix Add Drop", "Fix", "Other"),
        ("make deploy{}", ";true", ";true", ";reboot ;true;reboot"),
    ],
)
def test_what_a_history_of_commands_covers(template, seen, covered, uncovered):
    extent = narrowest((act(template.format(each)), []) for each in seen.split())
    tried = [*covered.split(), *uncovered.split()]
    assert [each for each in tried if extent.covers(act(template.format(each)), [])] == covered.split()


def test_values_that_were_seen_together_stay_together():
    extent = narrowest((act(each), []) for each in ("deploy web qa", "deploy db production"))
    assert not extent.covers(act("deploy web production"), [])


def test_a_calls_amount_stays_in_range_and_its_receiver_fixed():
    history = [{"to": "acct-1", "amount": n, "comment": f"Order {n}"} for n in (5, 20.5, 12)]
    extent = narrowest((act(each), []) for each in history)
    assert extent.lines() == [
        'tool pay {"amount": <5 to 20.5>, "comment": <any text>, "to": "acct-1"}  (in /w)'
    ]
    call = {"to": "acct-1", "amount": 7, "comment": "Thanks"}
    assert extent.covers(act(call), [])
    for change in {"amount": 21}, {"amount": "7"}, {"amount": True}, {"to": "acct-2"}, {"urgent": True}:
        assert not extent.covers(act(call | change), [])


def test_a_structured_body_is_no_prose():
    for bodies in ([f'{{"op": "{op}"}}' for op in ("get", "list", "count")], ["One", "Two", "Three"]):
        extent = narrowest((act({"body": each}), []) for each in bodies)
        assert extent.covers(act({"body": bodies[0]}), [])
        assert not extent.covers(act({"body": ' {"op": "drop"}'}), [])


def test_effects_widen_only_over_several_actions_and_keep_their_number():
    for times in 1, 5:
        assert not narrowest([deleting("a.o", "b.o", "c.o")] * times).covers(*deleting("d.o"))
    extent = narrowest([deleting("a.o", "b.o"), deleting("c.o"), deleting("d.o")])
    assert extent.lines() == [
        "$ make clean  (in /w)",
        "  file.delete /w/<name>.o (observed), up to 2 of them",
    ]
    assert extent.covers(*deleting("x.o", "y.o"))
    assert not extent.covers(*deleting("x.o", "y.o", "z.o"))
    assert not extent.covers(*deleting("x.c"))
    assert not extent.covers(*deleting("src/x.o"))
    assert not extent.covers(*deleting("x.o", traits=("observed", "lost")))


def test_a_scrubbed_action_covers_nothing():
    scrubbed = act("deploy --token [redacted]")
    assert narrowest([(scrubbed, [])] * 5) == Extent()
    assert not Extent().covers(scrubbed, [])


words = st.one_of(
    st.sampled_from(["qa", "-m", "'a b'", "x/a.log", "x/b.log", "x/c.log", "\n", "\udce9", '"']),
    st.builds("{}{}".format, st.sampled_from(["", "b-", "x/r-"]), st.integers(0, 9)),
)


@st.composite
def deeds(draw):
    argv = (draw(st.sampled_from(["git", "tool1"])), *draw(st.lists(words, max_size=1)))
    what = draw(st.sampled_from([" ".join(argv), {"n": argv[-1]}]))
    paths = draw(st.lists(st.sampled_from(["a.o", "b.o", "c.o", "r1.o", "r2.o", "r3.o", "7"]), max_size=2))
    return act(what), [
        Effect("process.exec", argv=argv),
        Effect("net.connect", host=f"web-{draw(st.integers(1, 5))}"),
        Effect("tool.call", tool=f"tool{draw(st.integers(1, 5))}"),
        *(Effect("file.create", f"/w/{path}") for path in paths),
    ]


histories = st.lists(deeds(), min_size=6, max_size=14)


@seeded
@given(histories, st.randoms(use_true_random=False))
def test_it_covers_its_history_in_any_order_and_after_being_stored(history, random):
    extent = narrowest(history)
    assert all(extent.covers(*each) for each in history)
    assert (
        narrowest((action, effects[::-1]) for action, effects in random.sample(history, len(history)))
        == extent
    )
    assert msgspec.convert(msgspec.to_builtins(extent), Extent) == extent


@seeded
@given(histories)
def test_it_never_covers_another_program_host_tool_place_or_kind_of_effect(history):
    extent = narrowest(history)
    for action, effects in history:
        run, connect, call, *files = effects
        others = [
            replace(run, argv=("tool2", *run.argv[1:])),
            replace(connect, host="web-6"),
            replace(connect, reversible=False),
            replace(call, tool="tool6"),
            *(replace(each, kind=kind) for each in files for kind in ("file.modify", "file.delete")),
            *(replace(each, path=f"/etc{each.path}") for each in files),
        ]
        assert not any(extent.covers(action, [*effects, other]) for other in others)
        for field in "tool", "script", "cwd", "workspace", "server", "skill", "node", "user":
            assert not extent.covers(replace(action, **{field: "tool2"}), effects)


def test_it_has_a_canonical_form():
    extent = narrowest((act({"amount": n}), []) for n in (0.5, 1.5, 2.5))
    assert msgspec.json.decode(canonical.encode(msgspec.to_builtins(extent)), type=Extent) == extent
