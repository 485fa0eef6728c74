"""Actions that the caller carries out itself."""

import pytest

from interlock.gate.calls.propose import Touches, conclude, propose
from interlock.gate.home import Home
from interlock.gate.place import Place


@pytest.fixture
def host(project):
    place = Place.of(str(project.path), project.env)

    class Host:
        def write(self, path, text, call="", *, expected=True):
            touches = Touches(writes={path: text.encode() if expected else None})
            return propose(
                Home.of(place), place, "bot", tool="Write", args={"path": path}, touches=touches, call=call
            )

        def propose(self, **what):
            return propose(Home.of(place), place, "bot", **what)

        def report(self, call, ok=True):
            conclude(Home.of(place), "bot", call, ok=ok)

    return Host()


@pytest.mark.parametrize("reported", [True, False])
@pytest.mark.parametrize("expected", [True, False])
def test_edits_are_undone_in_order(project, host, reported, expected):
    trees = [project.tree()]
    for number, path in enumerate(["src/price.py", "new/deep/file.txt", "src/price.py"]):
        assert host.write(path, f"version {number}\n", f"call{number}", expected=expected).verdict == "allow"
        project.sh(f"mkdir -p $(dirname {path}); echo version {number} > {path}")
        if reported:
            host.report(f"call{number}")
        trees.append(project.tree())
    project.lands("echo staged >> src/price.py")
    for tree in trees[::-1]:
        project.interlock("undo")
        assert project.tree() == tree


def test_an_edit_that_was_never_made_is_not_undone(project, host):
    host.write("README.md", "never written")
    project.interlock("undo", status=1)


def test_the_users_later_edit_is_not_taken_for_the_agents(project, host):
    host.write("README.md", "agent\n")
    project.sh("echo agent > README.md; echo user >> README.md")
    assert "changed by someone else" in project.interlock("undo", status=1).err


def test_a_question_that_the_host_puts_to_its_own_user(project, host):
    before = project.tree()
    host.write(".env", "A=1\n", "a first try, to which the user said no")
    assert host.write(".env", "A=1\n", "call").verdict == "ask"
    project.sh("echo A=1 > .env")
    host.report("call")
    assert project.json("pending") == []
    assert project.json("show", project.json("log")[0]["id"])["isolation"] == "none"
    project.interlock("undo")
    assert project.tree() == before


def test_an_edit_after_a_refused_question_is_the_users(project, host):
    host.write(".env", "A=1\n", "call")
    project.sh("echo B=2 >> .env")
    project.interlock("undo", status=1)
    assert len(project.json("pending")) == 1


def test_a_deleted_file_and_one_outside_the_workspace_come_back(project, host):
    project.policy('[[rule]]\nid = "all"\nverdict = "allow"\neffect = "file.*"\n')
    outside = project.root / "outside.txt"
    outside.write_text("old")
    before = project.tree()
    host.propose(
        tool="Patch", touches=Touches(writes={str(outside): b"new"}, deletes=["README.md"]), call="call"
    )
    project.sh("rm README.md; printf new > ../outside.txt")
    host.report("call")
    project.interlock("undo")
    assert (project.tree(), outside.read_text()) == (before, "old")


def test_a_users_file_with_the_name_of_the_ledgers_database_comes_back(project, host):
    (file := project.path / "interlock.db").write_text("mine")
    assert host.write("interlock.db", "new", "call").verdict == "allow"
    file.write_text("new")
    host.report("call")
    project.interlock("undo")
    assert file.read_text() == "mine"


def test_an_unknown_tool_is_asked_about_and_approved_once(project, host):
    def send(amount):
        return host.propose(tool="send_invoice", args={"amount": amount, "to": "a@example.com"})

    project.interlock("approve", send(30).id)
    assert [send(amount).verdict for amount in (300, 30, 30)] == ["ask", "allow", "ask"]
    assert host.propose(tool="TodoWrite", touches=Touches()).verdict == "allow"


def test_secrets_in_words_are_scrubbed_everywhere(project, host):
    host.propose(script="deploy --password hunter2hunter2", call="call")
    host.report("call", ok=False)
    assert project.json("log")[0]["outcome"] == "failed"
    assert not [path for path in project.state.glob("interlock.db*") if b"hunter2" in path.read_bytes()]


def test_a_tool_table_adds_to_what_a_hosts_own_tool_touches(project, host):
    project.policy(
        '[[tool]]\nname = "WebFetch"\neffects = "data.receive"\n'
        '[[rule]]\nid = "no-strangers"\nverdict = "deny"\neffect = "data.receive"\n'
    )
    assert host.propose(tool="WebFetch", touches=Touches(hosts=["example.com"])).rules == ["no-strangers"]
