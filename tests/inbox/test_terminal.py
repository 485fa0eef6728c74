import signal
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inbox.desk import ASK_MAKE, Desk, Terminal

from interlock.cli.review import layout
from interlock.cli.review.console import SETTLE_SECONDS
from interlock.cli.review.layout import squeeze
from interlock.gate.approvals import review

LONG_ENOUGH = SETTLE_SECONDS + 0.1


@pytest.fixture
def desk(folder):
    return Desk(folder)


def test_without_a_terminal_it_points_to_pending(folder):
    assert "interlock pending" in folder.interlock("review", status=1).err


def test_a_sitting_from_an_empty_inbox(project):
    desk = Desk(project)
    with Terminal(project) as terminal:
        terminal.see("Nothing awaits you")
        held = project.held("rm -r notes; seq 100 > numbers; echo x >> README.md").id
        assert "LOST - notes/todo.md" in terminal.see(held[:12])
        refused, kept = desk.ask("make clean"), desk.ask("make deploy")
        terminal.see("1 of 3")
        terminal.press("n", "│ make clean")
        terminal.press("p", "│ rm -r notes")

        terminal.press("d", "-call the bank")
        terminal.press("x", "left out")
        terminal.press("n", "File 2 of 3")
        assert "+40" not in terminal.press("n", "more lines")
        terminal.press(" ", "+30")
        terminal.press("q", "leaving out 1 path")
        terminal.press("f", "notes/")
        terminal.press("\r", "left out - todo.md")
        terminal.answer("a", "Landed")
        assert (project / "notes/todo.md").exists()
        assert (project / "numbers").exists()

        terminal.answer("r", "with a note")
        terminal.type("Not today.")
        terminal.see("Rejected")
        assert desk.item(refused).answers[0].note == "Not today."

        terminal.answer("m", '"!make deploy *"')
        assert desk.policy.read_text() == ASK_MAKE
        terminal.answer("y", "Nothing awaits you")
        assert (desk.state(kept), desk.verdict("make deploy")) == ("approved", "allow")
        terminal.send("q")
        assert (terminal.ends(), terminal.is_restored) == (0, True)


def test_no_rule_is_crowded_out_by_another(project):
    project.sh("mkdir many; for n in $(seq 60); do echo $n > many/$n; done")
    project.held("rm -r many")
    with Terminal(project) as terminal:
        assert "uncommitted-work:" in terminal.see("mass-deletion:")


def test_a_key_never_lands_on_the_item_that_comes_next(desk):
    ids = [desk.ask(f"make {name}") for name in ("one", "two", "three")]
    with Terminal(desk.project) as terminal:
        terminal.see("│ make one")
        review.reject(desk.home, ids[0])
        terminal.see("no longer awaits you")
        terminal.idle(LONG_ENOUGH)
        terminal.send("a")
        terminal.idle(0.2)
        terminal.press("n", "│ make two")
        terminal.answer("a", "│ make three")
        terminal.press("a", "too soon")
        assert list(map(desk.state, ids)) == ["rejected", "approved", "asked"]


def test_type_ahead_a_paste_and_a_held_key_approve_nothing(desk):
    id = desk.ask("make deploy")
    with Terminal(desk.project, ahead="a\n") as terminal:
        terminal.see("│ make deploy")
        for pieces in (
            ["\x1b[200~", "a", "\x1b[201~"],
            ["a cat\n"],
            ["za"],
            ["\x1b[200~\x1b[201~a\x1b[201~"],
        ):
            terminal.idle(LONG_ENOUGH)
            for piece in pieces:
                terminal.send(piece)
                terminal.idle(0.2)
        for _ in range(10):
            terminal.send("a")
            terminal.idle(0.005)
        terminal.see("too soon")
        terminal.idle(0.3)
        assert desk.state(id) == "asked"
        terminal.answer("a", "Approved")


def test_what_cannot_be_undone_takes_its_name_typed(desk):
    id = desk.ask("psql -c 'drop table users'")
    with Terminal(desk.project) as terminal:
        terminal.see(id[:12])
        terminal.answer("a", "type users")
        terminal.send("\x1b[200~users\x1b[201~")
        terminal.idle(0.2)
        terminal.press("\r", "Nothing was approved")
        assert desk.state(id) == "asked"
        terminal.answer("a", "type users")
        terminal.type("users")
        terminal.see("Approved")
        assert desk.state(id) == "approved"


def test_an_approver_signs_with_their_key(folder):
    desk, key = (
        Desk(folder, ASK_MAKE + 'approvers = ["ann", "bob"]\nquorum = 2\nsignature = true'),
        folder.root / "key",
    )
    folder.interlock("key", "new", "ann", "--out", key)
    id = desk.ask("make deploy")
    with Terminal(folder, "--as", "bob", "--key", key) as terminal:
        assert (terminal.ends(), b"key of ann, not of bob" in terminal.output) == (1, True)
    with Terminal(folder, "--as", "ann", "--key", key) as terminal:
        terminal.see("as ann")
        assert "Approved so far by ann" in terminal.answer("a", "1 more must approve.")
    assert (desk.state(id), desk.item(id).ballot.approved_by) == ("asked", ("ann",))


def test_a_command_cannot_disguise_itself_or_hide_the_facts(desk):
    disguise = "\x1b]0;x\x07\x1b[2J\r\x9b\u202e\u200b\u3164\U000e0041"
    padding = "\n" * 500 + ": filler\n" * 300 + " " * 900
    desk.ask(f"echo '{disguise}'{padding}make last", user=f"u{disguise}")
    with Terminal(desk.project) as terminal:
        screen = terminal.see("]make last")
        for fact in (
            "Risk ",
            "Undo ",
            "Agent  bot",
            "Deploys reach customers.",
            "[499 blank lines]",
            "[900 spaces]",
        ):
            assert fact in screen
        assert "\\x1b]0;x\\x07\\x1b[2J\\r\\x9b\\u202e\\u200b\\u3164\\U000e0041" in screen
        assert "lines not shown: press v" in screen
        assert not any(char.encode() in terminal.output for char in "\x07\r\u202e\u200b\u3164")

        terminal.resize(30, 16)
        terminal.until(lambda: len(terminal.rows) == 16)
        assert max(map(len, terminal.rows)) <= 30
        assert all(fact in terminal.screen for fact in ("Risk ", "Agent  bot", "deploys:"))
        terminal.resize(3, 2)
        terminal.until(lambda: len(terminal.rows) == 2)
        terminal.idle(LONG_ENOUGH)
        terminal.send("a")
        terminal.idle(0.3)
        terminal.resize(80, 24)
        terminal.see("Too small a window")


@pytest.mark.parametrize(
    "how",
    [signal.SIGTERM, "\x03", *(pytest.param(how, marks=pytest.mark.slow) for how in (signal.SIGHUP, "\x1c"))],
)
def test_the_terminal_is_restored_however_it_ends(desk, how):
    with Terminal(desk.project) as terminal:
        terminal.see("Nothing awaits you")
        terminal.process.send_signal(signal.SIGTSTP)
        terminal.until(
            lambda: (
                terminal.is_restored
                and "T" in desk.project.sh(f"cut -d' ' -f3 /proc/{terminal.process.pid}/stat")
            )
        )
        terminal.process.send_signal(signal.SIGCONT)
        terminal.until(lambda: not terminal.is_restored)
        terminal.send(how) if isinstance(how, str) else terminal.process.send_signal(how)
        assert (terminal.ends() > 128, terminal.is_restored) == (True, True)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.text(st.characters() | st.sampled_from(" \n漢\x1b\udcff")), st.integers(8, 40))
def test_any_text_fits_its_rows_and_is_printable(text, width):
    folded = layout.fold(text, width, "> ", "  ")
    for row in (layout.clip(text, width), *layout.wrap(text, width, "- "), *folded):
        assert row.text.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in row.text) <= width
    assert "".join(row.text[2:] for row in folded) == layout.visible(text)


def test_a_line_keeps_its_indentation_after_blank_ones():
    assert squeeze("if a:\n\n\n\n    b()") == "if a:\n[3 blank lines]\n    b()"
