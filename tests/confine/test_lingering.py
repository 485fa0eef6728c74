"""What a command leaves running, and limits."""

import pytest
from confine.box import eventually, python

from interlock.model.settings import LimitSettings

TICK = "(while :; do echo tick; echo tick >> ticks; sleep 0.01; done) &"
HAND_OVER = """
import os, time
if os.fork():
    left.disown()
else:
    from interlock.sandbox.confine import linux, stdio
    linux.close_all_but(*left.descriptors())
    stdio.discard(0, 1, 2)
    left.adopt(spec.state + "/log")
    while not os.path.exists(spec.state + "/leave") and left.wait(0.02):
        pass
    os._exit(0)
"""


@pytest.mark.parametrize("start", ["", "nohup", "setsid"])
def test_it_keeps_no_stream_open_and_dies_with_its_owner(box, start):
    script = f"{start} sh -c 'sleep 0.5; echo late; echo later >&2; sleep 30' & echo early"
    try:
        assert box.output(script, then=HAND_OVER) == "early\n"
        log = box.state / "log"
        assert eventually(lambda: log.exists() and sorted(log.read_text().split()) == ["late", "later"])
        assert box.processes()
    finally:
        (box.state / "leave").touch()
    assert eventually(lambda: not box.processes())


def test_freezing_listing_and_writing_through(box):
    then = """
import os, time
size = lambda: os.path.getsize(spec.layers[0].upper + "/ticks")
left.freeze()
before = size(); time.sleep(0.1)
assert size() == before
left.thaw()
while size() == before:
    assert left.wait(0.02)
[pid] = [pid for pid, words in left.processes() if words == ["sleep", "600"]]
assert open(f"/proc/{pid}/comm").read() == "sleep\\n"
os.mkdir("through", dir_fd=left.open_root(spec.workspace))
left.freeze()
assert left.end().stage_bytes and not left.wait(0) and not left.processes()
"""
    assert box.run(f"sleep 600 & {TICK}", then=then).exit.lingering
    assert (box.upper / "through").is_dir()
    assert not box.processes()


def test_waiting_ends_with_the_last_process(box):
    assert box.run("sleep 0.5 &", then="assert not left.wait(20)").exit.lingering


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("sleep 600", {"seconds": 1}),
        (python("import time; kept = b'x' * (80 << 20); time.sleep(600)"), {"memory_megabytes": 50}),
        ("for n in $(seq 12); do sleep 600 & done; wait", {"processes": 10}),
        ("head -c 200M /dev/zero > large; sleep 600", {"stage_megabytes": 2}),
    ],
)
def test_limits(box, command, limit):
    exit = box.run(command, spec={"limits": LimitSettings(**limit)}).exit
    assert (exit.status > 128, exit.interrupted, exit.lingering) == (True, None, None)
    assert f"`{next(iter(limit))}` under [limits]" in exit.hint
    assert not box.processes()


def test_usage(box):
    code = "import time; open('file', 'wb').write(b'x' * 5000); kept = b'x' * (90 << 20)\nwhile time.process_time() < 0.1: pass"
    usage = box.run(python(code)).exit.usage
    assert usage.stage_bytes == 5000
    assert min(usage.milliseconds, usage.cpu_milliseconds) >= 90
    assert 90 << 20 < usage.peak_memory_bytes < 200 << 20
