"""The deliverer as a process: who starts it, and what outlives it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from gateway_lab import Gateway
from standardwebhooks import Webhook

from interlock.gate.admit import set_halted
from interlock.gate.approvals import review
from interlock.gate.outbox import waking
from interlock.sdk.throwaway import ThrowawayGate

ASKS = '[[rule]]\nid = "deploys"\nverdict = "ask"\ncommand = "make deploy"\n'


def deliverers(lab):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes()
        except OSError:
            continue
        if b"notify.deliverer" in words and os.fsencode(lab.place.state) in words.split(b"\0"):
            found.append(int(path.parent.name))
    return found


def crash(lab):
    """Kill the deliverer, and let the time pass for which it is not replaced and its claims last."""
    (pid,) = deliverers(lab)
    os.kill(pid, signal.SIGKILL)
    lab.eventually(lab.post.take_lease).close()
    lab.home.store.write(lambda tx: tx.execute("UPDATE outbox SET due = 0 WHERE state = 'waiting'", ()))
    os.utime(lab.post.lease, (0, 0))


def test_nothing_starts_unless_it_is_set_up(live):
    live.ask()
    live.policy('# notify nobody\n[[rule]]\nid = "a"\nverdict = "ask"\ntool = "notify"\n')
    live.ask("notify")
    assert not list(live.project.state.glob("outbox*"))


def test_a_gate_for_tests_notifies_nobody(live, tmp_path):
    with ThrowawayGate(tmp_path / "throwaway") as gate:
        gate.set_policy(live.webhook())
        assert gate.propose(tool="refund").verdict == "ask"
        assert not os.path.exists(waking.Post(gate.home).due)


def test_each_kind_of_news_wakes_it_and_nothing_else_does(live):
    rules = '[[rule]]\nid = "a"\nverdict = "allow"\ntool = "good"\n[[rule]]\nid = "b"\nverdict = "deny"\ntool = "bad"\n'
    live.policy(rules, live.webhook())
    live.project.sh("echo A=1 > .env")

    def wakes(step):
        Path(live.post.due).unlink(missing_ok=True)
        step()
        return os.path.exists(live.post.due)

    with live.post.take_lease():
        assert wakes(lambda: live.ask("refund"))
        assert not wakes(lambda: [live.ask(tool) for tool in ("refund", "good", "bad")])
        assert wakes(lambda: review.approve(live.home, live.place, live.ask("refund")))
        other = live.ask()
        assert wakes(lambda: review.reject(live.home, other))
        assert wakes(lambda: live.project.held('python3 -c \'open(".e"+"nv","w")\''))
        assert wakes(lambda: set_halted(live.home, live.place, halted=True))
        assert wakes(lambda: set_halted(live.home, live.place, halted=False))
        assert deliverers(live) == []


def test_an_embedded_gate_starts_one_that_a_dead_receiver_and_a_crash_do_not_stop(
    live, listener, monkeypatch
):
    monkeypatch.setenv("PRIVATE", "the program's own")
    live.policy(live.webhook("dead"), live.webhook())
    listener.answers["/dead"] = "silence"
    ids = [live.ask() for _ in range(3)]
    heard = listener.wait(3)
    assert [Webhook(live.key).verify(each.body, each.headers)["data"]["id"] for each in heard] == ids
    (hanging,) = listener.wait(1, "/dead")
    assert b"PRIVATE" not in Path(f"/proc/{deliverers(live)[0]}/environ").read_bytes()
    live.eventually(lambda: len(live.messages("sent")) == 3)
    crash(live)
    del listener.answers["/dead"]
    assert waking.revive(live.place.state)
    again = listener.wait(4, "/dead")[1:]
    assert hanging.headers["webhook-id"] in [each.headers["webhook-id"] for each in again]
    assert len(listener.at()) == 3
    live.project.interlock("daemon", "stop")
    live.eventually(lambda: not deliverers(live))


def test_the_test_command_reports_on_each_receiver(lab, listener):
    assert "[[notify]]" in lab.project.interlock("notify", "test", status=1).err
    lab.policy(lab.webhook(), lab.slack())
    listener.answers["/T0/private-part"] = 403
    result = lab.project.interlock("notify", "test", status=1)
    assert sorted(result.out.splitlines()) == ["hook: sent", "slack: failed: it answered 403"]
    (heard,) = listener.at()
    assert Webhook(lab.key).verify(heard.body, heard.headers)["type"] == "notify.test"


@pytest.mark.slow
def test_it_leaves_when_nothing_waits_and_forgets_receivers_that_are_gone(live, listener):
    live.policy(live.webhook())
    live.ask()
    listener.wait(1)
    live.eventually(lambda: not deliverers(live))
    assert not waking.revive(live.place.state)
    live.policy("")
    live.ask()
    live.eventually(lambda: not os.path.exists(live.post.known))
    live.policy(live.webhook())
    id = live.ask()
    assert listener.wait(2)[1].json["data"]["id"] == id


@pytest.mark.slow
def test_a_policy_that_is_being_saved_loses_nothing(live, listener):
    live.policy(live.webhook())
    listener.answers["/hook"] = 500
    live.ask()
    listener.wait(1)
    del listener.answers["/hook"]
    for text in ("", "[[noti", live.webhook()):
        live.policy(text)
        live.project.sh("sleep 0.5")
    live.eventually(lambda: live.messages("sent"))


@pytest.mark.slow
def test_the_daemon_alone_announces_a_waiting_run_and_replaces_a_deliverer(live, listener):
    live.policy(ASKS, live.webhook())
    listener.answers["/hook"] = 500
    live.project.warm()
    with live.project.start("run", "--wait", "60", "-c", "make deploy") as run:
        (first,) = listener.wait(1)
        crash(live)
        del listener.answers["/hook"]
        live.eventually(lambda: live.messages("sent"))
        live.project.interlock("reject", first.json["data"]["id"])
        run.communicate()


@pytest.mark.slow
def test_serve_and_the_daemon_together_send_each_message_once(live, listener):
    live.policy(ASKS, live.webhook())
    live.project.warm()
    with Gateway(live.project) as gateway:
        ids = {gateway.client().post("/v1/actions", json={"tool": f"t{n}"}).json()["id"] for n in range(20)}
        ids.add(live.project.run("make deploy").id)
        live.eventually(lambda: len(live.messages("sent")) == 21)
        assert len(deliverers(live)) == 1
    links = sorted(each.json["data"]["link"] for each in listener.heard)
    assert links == sorted(f"{gateway.origin}/#/inbox/{id}" for id in ids)


@pytest.mark.slow
def test_an_idle_daemon_stays_until_nothing_waits(live):
    code = (
        "import sys; from interlock.daemon import server; server.IDLE_SECONDS = server._SPARE_SECONDS = 0;"
        "server._LOOK_SECONDS = 0.05; server.serve(sys.argv[1])"
    )
    waking.touch(live.post.due)
    with live.post.take_lease():
        # Not as a direct child, which would inherit this process's peak memory and leave for that reason.
        command = ["timeout", "60", sys.executable, "-c", code, live.place.state]
        daemon = subprocess.Popen(command, env=live.project.env, stdin=subprocess.DEVNULL)
        try:
            live.eventually((live.project.state / "daemon.idle").exists)
            with pytest.raises(subprocess.TimeoutExpired):
                daemon.wait(1.5)
            os.unlink(live.post.due)
            assert daemon.wait(30) == 0
        finally:
            daemon.terminate()
