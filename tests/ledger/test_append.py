import asyncio
import hashlib
import json
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from interlock.formats import canonical
from interlock.formats.note import Signer
from interlock.ledger import Ledger, prepare, verify_export, verify_receipt
from interlock.model.errors import LedgerError, LimitError, VerificationError
from interlock.store import Store


def append_at_once(ledger, count, **options):
    async def run():
        appends = (
            ledger.write_async(prepare("step", f"a{n}", {"n": n}, {"n": n}, **options)) for n in range(count)
        )
        return await asyncio.gather(*appends, return_exceptions=True)

    return asyncio.run(run())


def test_records_are_found_by_action_and_kind(ledger):
    assert (ledger.of_action("abc"), list(ledger.newest()), ledger.verify().size) == ([], [], 0)
    assert ledger.append("intent", "abc", {"n": 1}, {"path": Path("x"), "ratio": 0.5}) == 0
    ledger.append("intent", "abd", {})
    ledger.append("outcome", "abc", {})
    ledger.append("trust", "", {})
    first, second = ledger.of_action("abc")
    assert (first.kind, first.fields, first.details) == ("intent", {"n": 1}, {"path": "x", "ratio": 0.5})
    assert (second.index, second.details) == (2, None)
    assert [record.index for record in ledger.newest("intent")] == [1, 0]
    assert ledger.of_action("ab") == ledger.of_action("a%") == ledger.of_action("\udcff") == []


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.dictionaries(st.text(), st.text() | st.integers(-9, 9) | st.lists(st.booleans()), max_size=3))
def test_a_record_is_canonical_json(ledger, fields):
    text = ledger.receipt(ledger.append('é"', "a\\", fields)).record.encode()
    assert canonical.encode(canonical.decode(text)) == text
    assert json.loads(text)["fields"] == fields


def test_details_are_scrubbed_and_salted_and_stay_out_of_the_record(ledger, store):
    details = {
        "argv": ["tool", "--token", "hunter2"],
        "deep": [
            {"script": "PASSWORD=hunter2 make", "args": {"password": "hunter2", "api_key": ["hunter2"]}}
        ],
        "paths": {"caf\udce9": "\udce9", "a TOKEN=hunter2": 1, "a TOKEN=hunter22": 2},
    }
    indexes = [ledger.append("intent", "a", {}, details) for _ in range(2)]
    assert ledger.of_action("a")[0].details == {
        "argv": ["tool", "--token", "[redacted]"],
        "deep": [
            {
                "script": "PASSWORD=[redacted] make",
                "args": {"password": "[redacted]", "api_key": ["[redacted]"]},
            }
        ],
        "paths": {"caf\\udce9": "\\udce9", "a TOKEN=[redacted]": 1, "a TOKEN=[redacted] (2)": 2},
    }
    assert not any(b"hunter2" in path.read_bytes() for path in store.home.iterdir())
    digests = [json.loads(ledger.receipt(index).record)["details"] for index in indexes]
    assert digests[0] != digests[1]
    assert digests == [
        hashlib.sha256(row[0]).hexdigest() for row in store.query("SELECT details FROM ledger_records")
    ]


@pytest.mark.parametrize(
    "template", ["PASSWORD={} make", "x https://me:{}@host", "x 'Authorization: Basic {}'"]
)
def test_one_secret_in_otherwise_plain_details_is_scrubbed(ledger, template):
    ledger.append("intent", "a", {}, {"script": template.format("hunter2")})
    assert ledger.of_action("a")[0].details == {"script": template.format("[redacted]")}


def test_details_of_a_large_stage(ledger):
    details = {"changes": [{"path": f"src/auth/keys/{n}.py", "kind": "created"} for n in range(50_000)]}
    ledger.append("outcome", "a", {}, details)
    assert ledger.of_action("a")[0].details == details


def test_what_cannot_be_recorded_is_refused(ledger):
    deep = {}
    for _ in range(200):
        deep = {"a": deep}
    for error, arguments in (
        (LedgerError, ("k", "a", {"ratio": [0.5]})),
        (LedgerError, ("k", "\udcff", {})),
        (LedgerError, ("k", "a", {}, {"x": object()})),
        (LimitError, ("k", "a", {"x": "x" * 2**20})),
        (LimitError, ("k", "a", {}, deep)),
    ):
        with pytest.raises(error):
            ledger.append(*arguments)
    assert ledger.verify().size == 0


def test_also_shares_the_fate_of_its_record(ledger, store):
    store.ensure("budget", ["CREATE TABLE budget (remaining BIGINT)", "INSERT INTO budget VALUES (5)"])

    def spend(tx):
        tx.execute("UPDATE budget SET remaining = remaining - 1")
        if tx.query("SELECT remaining FROM budget")[0][0] < 0:
            raise OverflowError

    outcomes = append_at_once(ledger, 50, also=spend)
    assert outcomes[:5] == [0, 1, 2, 3, 4]
    assert all(isinstance(outcome, OverflowError) for outcome in outcomes[5:])
    with pytest.raises(OverflowError):
        ledger.append("step", "a", {}, also=spend)
    with pytest.raises(LedgerError, match="inside another"):
        ledger.append("step", "a", {}, also=lambda tx: ledger.append("step", "b", {}))
    assert (store.query("SELECT remaining FROM budget"), ledger.verify().size) == ([(0,)], 5)


def test_a_batch_takes_one_signature(ledger, monkeypatch):
    ledger.vkey()
    texts, sign = [], Signer.sign
    monkeypatch.setattr(Signer, "sign", lambda signer, text: texts.append(text) or sign(signer, text))
    assert append_at_once(ledger, 1500) == list(range(1500))
    assert len(texts) == 2  # the first records set off while the rest gather
    assert [record.index for record in ledger.newest()] == list(reversed(range(1500)))


@pytest.mark.parametrize("rival", ["thread", "process"])
def test_the_event_loop_goes_on_while_another_writer_holds_the_database(ledger, store, rival, monkeypatch):
    monkeypatch.setattr("interlock.store.awaited._BRIEF_SECONDS", 60)
    holds, may_leave = threading.Event(), threading.Event()
    other = store if rival == "thread" else Store(store.home)

    async def run():
        for _ in range(2):
            await ledger.write_async(prepare("step", "a", {}))
        with ThreadPoolExecutor() as pool:
            released = pool.submit(other.write, lambda tx: holds.set() or may_leave.wait(5))
            holds.wait()
            write = ledger.write_async(prepare("step", "b", {}))
            await asyncio.sleep(0.05)
            may_leave.set()
            return await write, released.result()

    assert asyncio.run(run()) == (2, True)
    assert ledger.append("step", "c", {}) == 3


def test_a_cancelled_caller_does_not_disturb_the_others(ledger):
    async def run():
        tasks = [ledger.write_async(prepare("step", "a", {})) for _ in range(3)]
        for task in tasks[:2]:
            await asyncio.sleep(0)
            task.cancel()
        return await tasks[2]

    assert asyncio.run(run()) == ledger.verify().size - 1


def test_threads_and_event_loops_share_a_ledger(ledger):
    def work(number):
        return (
            append_at_once(ledger, 20) if number % 2 else [ledger.append("step", "a", {}) for _ in range(20)]
        )

    with ThreadPoolExecutor(16) as pool:
        indexes = [index for some in pool.map(work, range(16)) for index in some]
    assert sorted(indexes) == list(range(ledger.verify().size)) == list(range(320))


WRITER = """
import os, pathlib, signal, sys
from interlock.ledger import Ledger, prepare
from interlock.store import Store

home, name, count, die_before = sys.argv[1:]
store = Store(pathlib.Path(home))
if store.is_shared:
    from interlock.store.postgres.statements import Writes as Transaction
else:
    from interlock.store.database import SqliteTransaction as Transaction
statements, execute = [], Transaction.execute

def counted(tx, sql, params=()):
    statements.append(sql)
    if len(statements) == int(die_before):
        os.kill(os.getpid(), signal.SIGKILL)
    return execute(tx, sql, params)

Transaction.execute = counted
ledger = Ledger(store)
for number in range(int(count)):
    ledger.append("step", f"{name}-{number}", {}, {"n": number})
    print(f"{name}-{number}", flush=True)
"""


def start_writer(home, name, count, die_before=0):
    command = [sys.executable, "-c", WRITER, *map(str, (home, name, count, die_before))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_eight_processes_and_a_crash_keep_every_acknowledged_record_once(ledger, store):
    writers = [start_writer(store.home, name, 50, 0 if name else 60) for name in range(8)]
    acknowledged = [action for writer in writers for action in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] + [0] * 7
    ledger.append("step", "after", {})
    assert sorted(record.action for record in ledger.newest()) == sorted([*acknowledged, "after"])
    assert ledger.verify().size == len(acknowledged) + 1


def test_a_crash_at_any_statement_of_a_new_ledger_blocks_nothing(tmp_path):
    for step in range(1, 100):
        writer = start_writer(tmp_path / str(step), "a", 1, step)
        acknowledged = len(writer.communicate()[0].split())
        ledger = Ledger(Store(tmp_path / str(step)))
        assert ledger.append("step", "after", {}) == acknowledged
        assert ledger.verify().size == acknowledged + 1
        if writer.returncode != -signal.SIGKILL:
            break
    assert (writer.returncode, acknowledged) == (0, 1)
    assert step > 10


def test_a_crash_before_the_key_has_its_name_blocks_nothing(ledger, store):
    key = ledger.vkey()
    assert (store.home / "ledger.key").stat().st_mode & 0o777 == 0o600
    (store.home / "ledger.key").rename(store.home / "ledger.key.new")
    assert Ledger(store).append("step", "a", {}) == 0
    assert Ledger(store).verify(key).size == 1


def test_receipts_verify_offline_and_take_few_reads(ledger, store, monkeypatch):
    append_at_once(ledger, 3001)
    reads, query = [], store.query
    monkeypatch.setattr(store, "query", lambda *call: reads.extend(rows := query(*call)) or rows)
    for index in (0, 15, 16, 2047, 2048, 3000):
        reads.clear()
        receipt = ledger.receipt(index)
        assert len(reads) < 60
        assert verify_receipt(receipt, ledger.vkey()).fields == {"n": index}
    for forged in (
        replace(receipt, record=receipt.record.replace("step", "stop")),
        replace(receipt, index=2999),
        replace(receipt, proof=receipt.proof[1:]),
        replace(receipt, checkpoint=receipt.checkpoint.replace("\n3001\n", "\n3002\n")),
    ):
        with pytest.raises(VerificationError):
            verify_receipt(forged, ledger.vkey())
    with pytest.raises(VerificationError):
        verify_receipt(receipt, Signer.generate("other").verifier.vkey)
    with pytest.raises(LedgerError, match="no record 3001"):
        ledger.receipt(3001)


def test_memory_does_not_grow_with_the_ledger(ledger, tmp_path):
    peaks = []
    for count in (3000, 9000):
        append_at_once(ledger, count)
        tracemalloc.start()
        size = ledger.export(tmp_path / "out")
        assert ledger.verify().size == verify_export(tmp_path / "out").size == size
        assert sum(1 for _ in ledger.newest()) == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.3


def test_an_action_is_found_across_a_long_ledger(ledger):
    ids = ["0123456789a", "0123456789b", "01234567"]
    for _ in range(2):
        for action in ids:
            ledger.append("step", action, {})
        append_at_once(ledger, 9000)
    assert [record.index for record in ledger.of_action(ids[0])] == [0, 9003]
    assert [record.index for record in ledger.of_action(ids[2])] == [2, 9005]


@pytest.mark.parametrize("refused", ["first", "second"])
@pytest.mark.parametrize("company", [0, 1])
def test_a_pair_is_written_whole_or_not_at_all(ledger, store, refused, company):
    store.ensure("notes", ["CREATE TABLE notes (name TEXT)"])

    def note(name):
        def also(tx):
            tx.insert("notes", [(name,)])
            if name == refused:
                raise KeyError

        return prepare("note", name, {}, also=also)

    async def write():
        others = [ledger.write_async(prepare("note", "other", {})) for _ in range(company)]
        pair = ledger.write_async(note("first"), note("second"))
        return await asyncio.gather(pair, *others, return_exceptions=True)

    failure, *others = asyncio.run(write())
    assert (type(failure), others) == (KeyError, [0] * company)
    assert ledger.write(note("third"), note("fourth")) == company
    assert [record.action for record in ledger.newest()] == ["fourth", "third", *["other"] * company]
    assert store.query("SELECT name FROM notes ORDER BY name") == [("fourth",), ("third",)]
    assert ledger.verify().size == company + 2


def test_write_all_writes_in_order_and_raises_what_an_entry_raised(ledger):
    def refuse(tx):
        raise KeyError

    ledger.write_all([])
    entries = [prepare("note", "a", {"n": n}, also=refuse if n == 1 else None) for n in range(3)]
    with pytest.raises(KeyError):
        ledger.write_all(entries)
    assert [record.fields["n"] for record in ledger.of_action("a")] == [0, 2]


def test_a_look_up_does_not_read_through_the_records(ledger, store):
    append_at_once(ledger, 2100)
    steps = []
    with store._reader.use() as connection:
        connection._connection.set_progress_handler(lambda: steps.append(1), 100)
    assert len(ledger.of_action("a1500")) == 1
    assert len(steps) < 10
