"""The index and the searches and figures that it answers."""

import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.gate import actions, tasks
from interlock.gate.activity import index as indexing
from interlock.gate.activity import search, terms
from interlock.gate.activity.batch import HOUR, MINUTE
from interlock.gate.activity.figures import Asker, figures
from interlock.gate.activity.index import Index
from interlock.gate.activity.search import Search, timeline
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.tasks.task import Draft
from interlock.model.errors import LedgerError
from interlock.model.proposal import Claim, Proposal
from interlock.model.scope import Scope

POLICY = """
[[rule]]
id = "lookups"
verdict = "allow"
tool = "lookup*"

[[rule]]
id = "refunds"
verdict = "ask"
tool = "refund*"

[[rule]]
id = "no-wipes"
verdict = "deny"
tool = "wipe"
"""


class Lab:
    def __init__(self, project):
        project.policy(POLICY)
        self.project, self.place = project, Place.of(str(project.path), project.env)
        self.home = Home.of(self.place)
        self.index = Index(self.home)

    def call(self, tool, agent="bot", task=None, path=None, **args):
        claims = (Claim("file.read", path=str(self.project / path)),) if path else ()
        return Door(self.place, agent).propose(Proposal(tool=tool, args=args, task=task, effects=claims)).id

    def found(self, **wanted):
        page = timeline(self.index, Search(**wanted), None, 200)
        assert page.next is None
        assert page.index is None or (page.index.behind, page.index.unreadable) == (0, 0)
        return [entry.id for entry in page.entries]

    def figures(self, over="day", offset=0):
        return figures(self.index, over, actions.now_ms(), offset)

    def totals(self):
        return [sum(getattr(bar, name) for bar in self.figures().bars) for name in ("allow", "ask", "deny")]

    def tamper(self, statement):
        with closing(sqlite3.connect(self.project.state / "interlock.db")) as database, database:
            database.execute(statement)


@pytest.fixture
def lab(folder):
    return Lab(folder)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    lab = Lab(Project(tmp_path_factory.mktemp("filled")))
    lab.task = tasks.create(lab.home, lab.place, Draft(agent="bot-2", scope=Scope(tools=("lookup*",)))).id
    lab.ids = {
        "percent": lab.call("lookup", q="100% Grüße"),
        "plain": lab.call("lookupXorder", q="1000 first\nsecond 東京都庁"),
        "under": lab.call("lookup_order", "bot-2", task=lab.task),
        "refund": lab.call("refund", path="src/shop/a_b.py"),
        "wipe": lab.call("wipe", "Bot_2", path="src/shop/aXb.py", q="it's'; --"),
    }
    return lab


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ({}, "wipe refund under plain percent"),
        ({"agent": "bot"}, "refund plain percent"),
        ({"agent": " bot_2 "}, "wipe"),
        ({"agent": "%"}, ""),
        ({"verdict": "ask"}, "refund"),
        ({"verdict": "deny", "agent": "bot"}, ""),
        ({"rule": "no-wipes"}, "wipe"),
        ({"path": "./src/"}, "wipe refund"),
        ({"path": "SHOP/a_"}, "refund"),
        ({"path": "axb.py"}, "wipe"),
        ({"path": "src/%"}, ""),
        ({"path": "shop/a_b.py/"}, "refund"),
        ({"path": "/shop"}, ""),
        ({"path": "hop"}, ""),
        ({"words": "%"}, "percent"),
        ({"words": "100%"}, "percent"),
        ({"words": "100"}, "plain percent"),
        ({"words": "GRÜSSE look"}, "percent"),
        ({"words": "lookup_order"}, "under"),
        ({"words": "order"}, "under"),
        ({"words": "order_lookup"}, ""),
        ({"words": "second"}, "plain"),
        ({"words": "都庁"}, "plain"),
        ({"words": "'; --"}, "wipe"),
        ({"words": "\0"}, ""),
    ],
)
def test_search(filled, wanted, names):
    assert filled.found(**wanted) == [filled.ids[name] for name in names.split()]


def test_by_task_and_whole_path(filled):
    assert filled.found(task=filled.task[:8].upper()) == [filled.ids["under"]]
    assert filled.found(path=str(filled.project / "src/shop/a_b.py")) == [filled.ids["refund"]]
    assert search.agents(filled.index) == ["Bot_2", "bot", "bot-2"]


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.dictionaries(st.integers(0, 2 * terms.SEGMENT), st.sets(st.sampled_from([b"a", b"ab", b"b"]))))
def test_sets_of_serials_intersect_as_sets_do(filled, filed):
    def check(tx):
        tx.execute("DELETE FROM activity_terms WHERE term IN (?, ?, ?)", (b"x", b"xb", b"y"))
        named = {
            serial: {t.replace(b"a", b"x") if t != b"b" else b"y" for t in ts} for serial, ts in filed.items()
        }
        terms.add(tx, terms.rows_of(named))
        spans = [(b"x", b"x\xff"), (b"y", b"y")]
        return [serial for segment in (2, 1, 0) for serial in terms.serials(tx, spans, segment)]

    with filled.index.opened() as store:
        assert store.write(check) == sorted(
            (s for s, ts in filed.items() if b"b" in ts and len(ts) > 1), reverse=True
        )


@pytest.mark.parametrize("wanted", [Search(), Search(agent="bot")])
@pytest.mark.parametrize("seconds", [0, 5])
def test_pages_neither_skip_nor_repeat_while_actions_arrive(lab, wanted, seconds, monkeypatch):
    monkeypatch.setattr(search, "_SECONDS", seconds)
    ids, seen, before = [lab.call("lookup", n=n) for n in range(9)], [], None
    while before is not None or not seen:
        page = timeline(lab.index, wanted, before, 3)
        seen += [entry.id for entry in page.entries]
        before = page.next
        lab.call("lookup")
    assert seen == ids[::-1]


def test_a_hold_counts_as_asked_and_its_observed_paths_are_found(project):
    lab = Lab(project)
    with project.during(":", "rm -r notes"):
        assert lab.totals() == [1, 0, 0]
    (id,) = lab.found(verdict="ask", path="notes/todo.md")
    assert (lab.found(verdict="allow"), lab.totals()) == ([], [0, 1, 0])
    review.reject(lab.home, id)
    assert lab.figures().rules == [Asker("uncommitted-work", 1, 0, 1)]


def test_figures(lab):
    def at(ms):
        return mock.patch("time.time_ns", lambda: ms * 10**6)

    now = actions.now_ms()
    with at(now - 30 * HOUR):
        lab.call("wipe")
    with at(now - 2 * HOUR):
        ids = [lab.call("refund", n=n) for n in (0, 1, 2, 3, 4, 4)]
    for id, wait in zip(ids, (2000, 3 * MINUTE, HOUR), strict=False):
        with at(now - 2 * HOUR + wait):
            review.approve(lab.home, lab.place, id)
    review.reject(lab.home, ids[3])
    lab.call("lookup")
    day = lab.figures()
    assert lab.totals() == [1, 6, 0]
    assert [bar.start <= now - 2 * HOUR < bar.start + day.step for bar in day.bars if bar.ask] == [True]
    assert day.rules == [Asker("refunds", 5, 3, 1)]
    assert (day.waits.median, day.waits.ninetieth, day.waits.counts) == (3 * MINUTE, HOUR, [1, 0, 1, 0, 1, 0])
    assert (lab.figures("hour").rules, lab.figures("hour").waits.median) == ([], None)
    for over in ("week", "month", "quarter"):
        assert sum(bar.deny for bar in lab.figures(over).bars) == 1
    assert {(bar.start - 5 * HOUR) % (24 * HOUR) for bar in lab.figures("month", -300).bars} == {0}


def test_far_behind_it_says_so_and_the_plain_timeline_is_whole(lab, monkeypatch):
    monkeypatch.setattr(indexing, "NEAR", 2)
    ids = [lab.call("lookup") for _ in range(3)]
    page = timeline(lab.index, Search(agent="bot"), None, 50)
    assert (page.entries, page.index.behind, lab.figures().index.behind) == ([], 3, 3)
    assert lab.found() == ids[::-1]
    lab.index.catch_up()
    assert lab.found(agent="bot") == ids[::-1]


def test_several_at_once_count_each_record_once(lab, monkeypatch):
    for _ in range(3):
        lab.call("lookup")

    def overtaken(*arguments):
        monkeypatch.undo()
        begun = indexing.Batch(*arguments)
        Index(lab.home).catch_up()
        return begun

    monkeypatch.setattr(indexing, "Batch", overtaken)
    lab.index.catch_up()
    assert lab.totals() == [3, 0, 0]


def test_a_busy_index_holds_up_neither_a_decision_nor_a_search(lab):
    lab.found(agent="bot")
    with closing(sqlite3.connect(lab.project.state / "activity/interlock.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        id = lab.call("lookup")
        assert timeline(lab.index, Search(agent="bot"), None, 50).index.behind == 1
    assert lab.found(agent="bot") == [id]


def test_it_is_built_again_when_removed(lab):
    id = lab.call("lookup")
    assert lab.found(agent="bot") == [id]
    lab.index.close()
    (lab.project.state / "activity/interlock.db").write_bytes(b"damaged" * 1000)
    with pytest.raises(LedgerError, match="search index") as caught:
        lab.found(agent="bot")
    assert "remove" in caught.value.hint
    for _ in range(2):
        shutil.rmtree(lab.project.state / "activity")
        assert (lab.found(agent="bot"), lab.totals()) == ([id], [1, 0, 0])


def test_the_index_of_another_ledger_is_not_believed(lab, tmp_path):
    other = Lab(Project(tmp_path / "other"))
    other.call("wipe", "stranger")
    other.index.catch_up()
    other.index.close()
    ids = [lab.call("lookup"), lab.call("lookup")]
    shutil.copytree(other.project.state / "activity", lab.project.state / "activity")
    assert (lab.found(agent="stranger"), lab.found(agent="bot"), lab.totals()) == ([], ids[::-1], [2, 0, 0])


def test_an_actions_words_and_paths_can_be_removed(lab):
    gone, kept = lab.call("lookup", path="private.txt", q="zebra shared"), lab.call("lookup", q="shared")
    assert lab.found(words="zebra", path="private") == [gone]
    lab.home.ledger.append("erase", gone, {})
    assert (lab.found(words="shared"), lab.found(agent="bot")) == ([kept], [kept, gone])
    with lab.index.opened() as store:
        left = b" ".join(term for (term,) in store.query("SELECT term FROM activity_terms"))
    assert b"zebra" not in left
    assert b"private" not in left


def test_a_changed_record_is_unknown_and_hides_no_other(lab):
    ids = [lab.call("lookup"), lab.call("wipe"), lab.call("lookup")]
    lab.tamper("UPDATE ledger_records SET details = x'00' WHERE idx = 1")
    entries = timeline(lab.index, Search(), None, 50).entries
    assert [(each.state, each.verdict) for each in entries][1] == ("unknown", None)
    assert "record 1" in entries[1].problem
    page = timeline(lab.index, Search(agent="bot"), None, 50)
    assert ([each.id for each in page.entries], page.index.unreadable) == ([ids[2], ids[0]], 1)
