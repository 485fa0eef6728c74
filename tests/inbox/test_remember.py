import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from inbox.desk import ASK_MAKE, Desk
from network.test_decisions import Command

from interlock.gate import admit
from interlock.gate.actions import MovedOnError
from interlock.gate.approvals import review
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.reading.history import stories
from interlock.gate.rules import user_policy
from interlock.model.errors import InterlockError
from interlock.model.proposal import Claim


@pytest.fixture
def desk(folder):
    return Desk(folder)


def test_a_command_is_remembered_for_its_words_and_its_agent_alone(desk):
    id = desk.ask("make deploy")
    assert tomllib.loads(desk.draft(id).toml)["rule"][0]["overrides"] == "deploys"
    assert desk.policy.read_text() == ASK_MAKE
    desk.save(id)
    assert (desk.state(id), desk.verdict("make deploy")) == ("approved", "allow")
    others = [
        "make",
        "make deploy prod",
        "make deploy $(cat x)",
        "make deployx",
        "./make deploy",
        "make deploy ''",
    ]
    assert {desk.verdict(other) for other in others} == {desk.verdict("make deploy", "eve")} == {"ask"}


@pytest.mark.parametrize(
    "command",
    ["make deploy", "make deploy ENV=test", "ENV=test make deploy", "git push -f", "git -C lib push -f"],
)
def test_a_remembered_command_is_held_to_its_text_and_folder(desk, command):
    desk.save(desk.ask(command))
    assert desk.verdict(command) == "allow"
    program, _, rest = command.removeprefix("ENV=test ").partition(" ")
    others = [f"{before} {command}" for before in ("cd other &&", "X=1", "env X=1", "export X=1;")]
    others += [f"{command} ENV=prod", f"{program} -C other {rest}", f"{command}; {command}"]
    assert [other for other in others if desk.verdict(other) != "ask"] == []
    (below := desk.project / "other").mkdir()
    desk.place = Place.of(str(below), desk.project.env)
    assert desk.verdict(command) == "ask"


def test_typed_is_no_pattern_and_its_examples_are_checked(folder):
    rule = '[[rule]]\nid = "one"\nverdict = "allow"\noverrides = "deploys"\ncwd = "."\n'
    examples = 'match = "make a*"\nnot_match = ["make ab", { command = "make a" }]'
    desk = Desk(folder, f'{ASK_MAKE}{rule}typed = ["make a*", "!x"]\n{examples}')
    assert [desk.verdict(each) for each in ("make a*", "make ab", "make 'a*'")] == ["allow", "ask", "ask"]
    for empty in ("[]", '""', '["make", ""]'):
        desk.policy.write_text(f"{ASK_MAKE}{rule}typed = {empty}")
        with pytest.raises(InterlockError, match="'typed' is empty"):
            desk.verdict("make")


def test_a_remembered_command_takes_no_further_words(folder):
    desk = Desk(folder, ASK_MAKE.replace("make", "ship"))
    desk.save(desk.ask("ship it"))
    assert (desk.verdict("ship it"), desk.verdict("ship it --everywhere")) == ("allow", "ask")


@pytest.mark.parametrize(
    ("word", "other"),
    [
        ("'*'", "x"),
        ("'[a-z]'", "x"),
        ("'?'", "x"),
        ("'!x'", "y"),
        ("'a b'", "a b"),
        ("""'"]\n[[rule]]\nid="x'""", "x"),
    ],
)
def test_an_agents_words_are_neither_globs_nor_toml(desk, word, other):
    desk.save(desk.ask(f"make {word}", agent="b*"))
    assert len(tomllib.loads(desk.policy.read_text())["rule"]) == 2
    assert desk.verdict(f"make {word}", "b*") == "allow"
    assert desk.verdict(f"make {other}", "b*") == desk.verdict(f"make {word}", "bot") == "ask"


@settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(*[st.text("ab*?[]!\"'\\\n=#é😀\u202e", min_size=1, max_size=6)] * 2)
def test_any_argument_comes_back_from_the_toml_as_it_was(desk, name, value):
    toml = desk.draft(desk.ask(tool="send", args={name: value})).toml
    assert toml.isascii()
    assert [rule["args"] for rule in tomllib.loads(toml)["rule"]] == [{name: value}]


def test_a_call_is_held_to_its_server_and_arguments_unless_asked(desk):
    call = {"tool": "refund", "server": "shop"}
    desk.save(desk.ask(**call, args={"cents": 900, "to": {"bank": "a"}, "now": True}))
    assert desk.verdict(**call, args={"cents": 900, "to": {"bank": "a"}, "now": True}) == "allow"
    assert desk.verdict(**call, args={"cents": 900, "to": {"bank": "b"}, "now": True}) == "ask"
    listed = desk.ask(**call, args={"orders": [1]})
    assert (desk.draft(listed).toml, desk.draft(listed).has_arguments) == (None, True)
    desk.save(listed, any_arguments=True)
    assert desk.verdict(**call, args={"cents": 1}) == "allow"
    assert desk.verdict(tool="refund", server="bank") == desk.verdict(tool="pay", server="shop") == "ask"


@pytest.mark.parametrize("args", [{}, {"cents": 9, "to": {"bank": "a"}}])
def test_a_remembered_call_takes_no_further_arguments(desk, args):
    desk.save(desk.ask(tool="refund", args=args))
    assert desk.verdict(tool="refund", args=args) == "allow"
    for more in ({"all": True}, {"all": None}, {"to.bank": "b"}, {"to": {"bank": "a", "account": 1}}):
        assert desk.verdict(tool="refund", args=args | more) == "ask"


def test_a_remembered_redirection_is_held_to_its_command(desk):
    desk.save(desk.ask("echo 1 | cat >> ~/.bashrc"))
    assert [desk.verdict(f"echo {word} | cat >> ~/.bashrc") for word in (1, 2)] == ["allow", "ask"]


def test_a_stage_is_remembered_for_its_paths_on_a_stage(project):
    desk = Desk(project)
    project.sh("echo mine > 'notes/*'; rm notes/todo.md")
    desk.save(project.held("rm -r notes").id)
    assert not (project / "notes").exists()
    agent = tomllib.loads(desk.policy.read_text())["rule"][1]["agent"]
    project.sh("mkdir notes; echo again > 'notes/*'")
    assert desk.verdict("rm -r notes", agent) == "ask"
    project.lands("rm -r notes")
    project.sh("mkdir notes; echo other > notes/todo.md")
    project.held("rm -r notes")


def test_a_host_is_remembered_for_its_name_and_agent(desk):
    Command(desk.project, agent="bot").refusal("a.test")
    (row,) = review.pending(desk.home)
    item = desk.item(row.id)
    assert (item.kind, item.host, item.tool, item.undo) == ("host", "a.test", None, "no")
    desk.save(row.id)
    for _ in range(2):
        assert Command(desk.project, agent="bot").permit("a.test")
    assert Command(desk.project, agent="bot").refusal("www.a.test")
    assert Command(desk.project, agent="eve").refusal("a.test")


def test_a_claim_is_no_way_to_a_rule_for_every_command(desk):
    id = desk.ask("ls", effects=(Claim("remote.destroy"),))
    assert "no command, tool, path or host" in desk.draft(id).refusal


@pytest.mark.parametrize(
    ("more", "command", "why"),
    [
        ("locked = true", "make deploy", "deploys is locked"),
        ('approvers = ["ann"]', "make deploy", "demands"),
        ("", "T=test; make deploy ENV=$T", "without some of these words"),
        ("", 'eval "$(date)"', "cannot be told"),
        ("", "make $(curl example.com)", "only at run time"),
        ("", f"make ghp_{'a1B2' * 9}", "scrubbed"),
        ("", "make 'a\u202eb'", "invisible"),
        ('reach = ["example.com"]', "make deploy", "grants"),
    ],
)
def test_some_things_cannot_be_remembered(folder, more, command, why):
    desk = Desk(folder, ASK_MAKE + more)
    draft = desk.draft(id := desk.ask(command))
    assert (draft.toml, draft.digest) == (None, None)
    assert why in draft.refusal
    with pytest.raises(InterlockError, match="cannot be remembered"):
        desk.save(id, "0" * 64)
    assert (desk.state(id), desk.policy.read_text()) == ("asked", ASK_MAKE + more)


def test_a_projects_rule_is_not_the_users_to_lift(folder):
    (folder / "interlock.toml").write_text(ASK_MAKE)
    desk = Desk(folder, "")
    assert "the project's" in desk.draft(desk.ask("make deploy")).refusal


def test_a_conflict_cannot_be_remembered(project):
    with project.during("echo ours >> README.md") as held:
        project.sh("echo theirs >> README.md")
    assert "stopped as conflict" in Desk(project).draft(held.id).refusal


def test_a_rule_that_would_not_do_is_not_offered(desk):
    id = desk.ask("make deploy")
    desk.policy.write_text(ASK_MAKE + ASK_MAKE.replace('"deploys"', '"later"'))
    assert "past later" in desk.draft(id).refusal


def test_only_the_draft_that_was_shown_is_saved(desk):
    id = desk.ask(tool="refund", args={"cents": 1})
    with pytest.raises(MovedOnError):
        desk.save(id, desk.draft(id).digest, any_arguments=True)
    assert (desk.state(id), desk.policy.read_text()) == ("asked", ASK_MAKE)


def test_an_answer_that_is_refused_leaves_no_rule(desk):
    id = desk.ask("make deploy")
    admit.set_halted(desk.home, desk.place, halted=True)
    with pytest.raises(InterlockError, match="halted"):
        desk.save(id)
    assert desk.policy.read_text() == ASK_MAKE


def test_only_an_admin_saves_and_the_ledger_names_them(desk):
    for name, role in (("ann", "approver"), ("root-ann", "admin")):
        agents.add(desk.home, desk.place, name, role)
    id = desk.ask("make deploy")
    with pytest.raises(review.NotPermittedError):
        desk.save(id, by="ann")
    toml = desk.draft(id).toml
    desk.save(id, by="root-ann")
    last = next(stories(desk.home))
    assert (last.row.agent, last.row.state) == ("root-ann", "committed")
    assert last.action.args == {"of": [id], "rule": toml}


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_and_an_edit_since_the_draft_are_kept(desk, start, end):
    draft = desk.draft(id := desk.ask("make deploy"))
    edited = f"{start}# Mine.\n{ASK_MAKE}# No line end".replace("\n", end).encode()
    desk.policy.write_bytes(edited)
    desk.save(id, draft.digest)
    assert desk.policy.read_bytes() == edited + f"\n\n{draft.toml}".replace("\n", end).encode()


def test_an_edit_at_the_last_moment_is_not_overwritten(desk, monkeypatch):
    id, rewrite = desk.ask("make deploy"), user_policy.rewrite

    def edit_first(*arguments):
        desk.policy.write_text(f"{ASK_MAKE}# Just now.\n")
        rewrite(*arguments)

    monkeypatch.setattr(user_policy, "rewrite", edit_first)
    with pytest.raises(InterlockError, match="approved, but the rule is not saved"):
        desk.save(id)
    assert desk.policy.read_text() == f"{ASK_MAKE}# Just now.\n"
    assert next(stories(desk.home)).row.state == "failed"
