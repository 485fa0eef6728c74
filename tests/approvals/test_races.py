"""Answers that come at the same instant."""

import multiprocessing
import threading
from functools import partial
from queue import Queue

import pytest
from approvals.board import TWO_OF_THREE, Board, ask

from interlock.gate.approvals import review
from interlock.model.errors import InterlockError

FORK = multiprocessing.get_context("fork")
both_ways = pytest.mark.parametrize("worker", [threading.Thread, FORK.Process])
quorums = pytest.mark.parametrize("demand", [{}, TWO_OF_THREE])


def at_once(worker, *jobs):
    """What each returns, in no order. None stands for a refusal."""
    barrier, results = FORK.Barrier(len(jobs)), Queue() if worker is threading.Thread else FORK.SimpleQueue()

    def work(job):
        barrier.wait()
        try:
            results.put(job())
        except InterlockError:
            results.put(None)

    workers = [worker(target=work, args=[job]) for job in jobs]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    return [results.get() for _ in jobs]


def votes(board, id, *names):
    return [partial(board.yes, id, name, confirm=board.ballot(id).confirm) for name in names]


@both_ways
@quorums
def test_approvals_of_a_question_give_one_execution(folder, worker, demand):
    board = Board(folder, ask(tool="*", **demand))
    for number, names in enumerate([("ann", "ben"), ("ann", "ben", "cy")] * 2):
        id = board.call(n=number).id
        assert at_once(worker, *votes(board, id, *names)).count(True) == 1
        assert board.kinds(id).count("approval") == 1
        verdicts = at_once(worker, *[lambda n=number: board.call(n=n).verdict] * 2)
        assert sorted(verdicts) == ["allow", "ask"]


@both_ways
@quorums
def test_approvals_of_a_stage_land_it_once(folder, worker, demand):
    board = Board(folder, ask(effect="file.create", **demand))
    id = folder.held("echo once > new").id
    assert at_once(worker, *votes(board, id, "ann", "ben", "cy")).count(True) == 1
    assert board.kinds(id) == ["decision", "outcome", *["vote"] * bool(demand), "approval", "outcome"]
    assert (folder / "new").read_text() == "once\n"


@both_ways
def test_a_rejection_beats_the_last_vote_on_a_question(folder, worker):
    board = Board(folder, ask(tool="*", **TWO_OF_THREE))
    for number in range(8):
        board.yes(id := board.call(n=number).id, "ann")
        at_once(worker, *votes(board, id, "ben"), partial(review.reject, board.home, id, by="cy"))
        assert (board.kinds(id)[-1], board.call(n=number).verdict) == ("rejection", "deny")


@both_ways
def test_a_stage_is_either_landed_or_rejected(folder, worker):
    board = Board(folder, ask(effect="file.create", **TWO_OF_THREE))
    board.yes(id := folder.held("touch new").id, "ann")
    results = at_once(worker, *votes(board, id, "ben"), partial(review.reject, board.home, id, by="cy"))
    assert results.count(None) == 1
    assert (board.state(id), (folder / "new").exists()) in [("committed", True), ("rejected", False)]
