"""Compensations."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from interlock import ApprovalRequired, CheckFailed, ProposalError, UndoError
from interlock.gate.calls import compensate

PASSWORD = "hunter2-hunter2"


def booking(gate, cancel, **options):
    return gate.tool(lambda price=1, password=PASSWORD: "B-7", name="open_booking", undo=cancel, **options)


def steps(lab, id):
    return [record.fields["step"] for record in lab.story(id).records if record.kind == "compensation"]


def test_a_call_is_undone_once_with_its_real_arguments_by_a_new_gate(gate, lab):
    with lab.gate() as before:
        booking(before, lambda result, price, password: pytest.fail("the old one ran"))(Decimal("1.50"))
    id = before.last_id
    assert PASSWORD not in lab.story(id).command
    with pytest.raises(UndoError, match="has no `undo`"):
        gate.undo(id)
    booking(gate, lambda result, price, password: (result, price, password))
    assert gate.undoable() == [id]
    assert gate.undo(id[:12]) == ("B-7", Decimal("1.50"), PASSWORD)
    assert (gate.status(id).state, gate.undoable()) == ("undone", [])
    assert steps(lab, id) == ["offer", "begin", "done"]
    assert not (lab.project.state / "compensations" / id).exists()
    with pytest.raises(UndoError, match="undone already"):
        gate.undo(id)


def test_only_one_of_many_callers_compensates(gate):
    runs, others_done = [], threading.Semaphore(0)

    def cancel():
        runs.append(1)
        for _ in range(5):
            others_done.acquire(timeout=2)

    def attempt(id):
        try:
            gate.undo(id)
        except UndoError:
            others_done.release()

    booking(gate, cancel)()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(attempt, [gate.last_id] * 6))
    assert runs == [1]


def test_the_operator_asks_and_the_program_carries_it_out(lab):
    gate, results = lab.gate(), [OSError("the hotel is down"), None]

    def cancel():
        if error := results.pop(0):
            raise error

    booking(gate, cancel)()
    id = gate.last_id
    assert gate.undo_requested() == []
    assert "not undone yet" in lab.project.interlock("undo", id[:12]).out
    assert (len(results), gate.status(id).state) == (2, "committed")
    assert gate.undo_requested() == []
    for retry in (
        lambda: gate.undo(id),
        lambda: compensate.request(lab.gateway.home, lab.story(id).row, "op"),
    ):
        with pytest.raises(UndoError, match="has failed"):
            retry()
    lab.project.interlock("undo", id, "--again")
    assert gate.undo_requested() == [id]
    with pytest.raises(UndoError, match="undone already"):
        compensate.request(lab.gateway.home, lab.story(id).row, "op", again=True)
    assert steps(lab, id) == ["offer", "request", "begin", "failed", "request", "begin", "done"]


def test_undoing_a_stretch_of_files_names_the_calls_that_it_leaves(interlock_gate, folder):
    interlock_gate.set_policy('[[rule]]\nid = "r"\nverdict = "allow"\ntool = "open_*"')
    first = interlock_gate.run("touch made").id
    booking(interlock_gate, lambda: pytest.fail("it ran"))()
    told = folder.interlock("undo", "--since", first, env={"INTERLOCK_HOME": str(interlock_gate.home)})
    assert f"Undo each by its id: {interlock_gate.last_id[:12]}" in told.out
    assert interlock_gate.undo_requested() == []


def test_a_halt_stops_all_but_what_the_operator_asks_for(gate, lab):
    booking(gate, lambda: None)()
    with lab.halted():
        with pytest.raises(UndoError, match="halted"):
            gate.undo(gate.last_id)
        compensate.request(lab.gateway.home, lab.story(gate.last_id).row, "operator:test")
        assert gate.undo_requested() == [gate.last_id]


def test_a_call_without_a_compensation_says_so(interlock_gate, folder):
    interlock_gate.approve(interlock_gate.propose("send").id)
    interlock_gate.tool(lambda: None, name="send")()
    with pytest.raises(UndoError, match="nothing is kept"):
        interlock_gate.undo(interlock_gate.last_id)
    told = folder.interlock(
        "undo", interlock_gate.last_id, env={"INTERLOCK_HOME": str(interlock_gate.home)}, status=1
    )
    assert "without a compensation" in told.err


def test_a_failed_check_can_be_undone_by_an_async_compensation(gate):
    async def cancel(result):
        await asyncio.sleep(0)
        return f"cancelled {result}"

    with pytest.raises(CheckFailed) as raised:
        booking(gate, cancel, check=lambda result: False)()
    assert gate.undo(raised.value.id) == "cancelled B-7"


def test_a_governed_compensation_keeps_its_turn_while_it_is_asked_about(gate, lab):
    booking(gate, gate.tool(lambda result: "cancelled", name="cancel_booking"))()
    id = gate.last_id
    with pytest.raises(ApprovalRequired) as raised:
        gate.undo(id)
    lab.approve(raised.value.id)
    assert gate.undo(id) == "cancelled"


def test_a_file_that_others_could_have_written_is_not_unpickled(lab):
    gate = lab.gate()
    booking(gate, lambda: pytest.fail("it ran"))()
    kept = lab.project.state / "compensations" / gate.last_id
    assert kept.stat().st_mode & 0o777 == 0o600
    kept.chmod(0o666)
    with pytest.raises(UndoError, match="others can write"):
        gate.undo(gate.last_id)


def test_what_cannot_be_kept_is_refused_first_or_reported_after(lab, caplog):
    gate = lab.gate()
    with pytest.raises(ProposalError, match="cannot be kept"):
        gate.tool(lambda db: None, name="open_db", ignore="db", undo=lambda db: None)(threading.Lock())
    assert lab.stories() == []
    assert gate.tool(lambda: threading.Lock(), name="open_lock", undo=lambda result: None)().acquire()
    assert ("cannot be undone" in caplog.text, gate.undoable()) == (True, [])
    with pytest.raises(TypeError, match="wrong one"):
        gate.tool(lambda: None, name="open_lock", undo=lambda: None)


def test_no_message_says_that_undo_cannot_cover_a_tool_with_a_compensation(lab):
    book = lab.gate().tool(lambda: 1, name="book_room", effects="remote.destroy", undo=lambda: None)
    plain = lab.gate().tool(lambda: 1, name="book_table", undo=lambda: None)
    for tool in (book, plain):
        with pytest.raises(ApprovalRequired) as question:
            tool()
        for text in (str(question.value), lab.project.interlock("show", question.value.id).out):
            assert "undo does not cover this" not in text
            assert "only if the tool has a compensation" in text
            assert ": ;" not in text
