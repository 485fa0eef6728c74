"""Everything that meets an inbox of 1,000 items. Takes their number, and how many are held stages."""

import base64
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from costs import gateway, measure
from large_policy import hook_call
from timing import make_repository, milliseconds, scratch

from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.proposal import Proposal

NOTIFY = """[[notify]]
kind = "webhook"
url = "http://127.0.0.1:{0}/"
signing_secret = "signing"
"""


@contextmanager
def receiver():
    """Yields its port, and the list of what it has been sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, heard
        server.shutdown()


def main(items=1000, stages=200, rounds=3):
    with scratch() as (folder, env), receiver() as (port, heard):
        make_repository(project := folder / "project", env, 500)
        home = Home.of(place := Place.of(str(project), env))

        def interlock(*words, feed=b"", statuses=(0,)):
            milliseconds(["interlock", *words], project, env, feed, statuses)

        def hold(number):
            (notes := project / f"notes{number}").mkdir()
            (notes / "todo.md").write_text(f"call customer {number}\n")
            interlock("run", "-c", f"rm -r notes{number}", statuses=(75,))

        def ask(number):
            Door(place, "bot").propose(Proposal(tool="refund_order", args={"order": f"A-{number}"}))

        def ask_all(_):
            for number in range(items - stages):
                ask(number)

        def hear_all(_):
            deadline = time.monotonic() + 300
            while len(heard) < items:
                assert time.monotonic() < deadline, f"only {len(heard)} notifications came"
                time.sleep(0.05)

        def everyday(when):
            feed = hook_call(project, "git status")
            measure(f"run -- true, {when}", env, lambda _: interlock("run", "--", "true"), 20)
            measure(f"hook, {when}", env, lambda _: interlock("hook", "claude-code", feed=feed), 20)

        interlock("run", "--", "true")
        time.sleep(2)
        everyday("with nothing pending")
        interlock("secret", "set", "signing", feed=b"whsec_" + base64.b64encode(bytes(range(32))))
        (home.store.home / "policy.toml").write_text(NOTIFY.format(port))
        measure(f"a run that is held, of {stages:,}", env, hold, stages)
        measure(f"{items - stages:,} questions, and their webhooks", env, lambda _: hear_all(ask_all(_)), 1)
        everyday(f"with {items:,} pending")
        rows = review.pending(home)
        held, asked = ([row.id for row in rows if row.state == state] for state in ("held", "asked"))
        for words in "pending", "pending --json", f"show {held[0]}", "log", "doctor", "gc", "notify list":
            step = lambda _, words=words: interlock(*words.split(), statuses=(0, 1))  # noqa: E731
            measure(words[:17], env, step, rounds)
        for verb in "approve", "reject":
            for what, ids in ("a question", asked), ("a stage", held):
                measure(f"{verb} {what}", env, lambda _, v=verb, ids=ids: interlock(v, ids.pop()), rounds)

        with gateway(project, env) as (admin, agent):
            paths = [
                "inbox?limit=1",
                "inbox",
                "inbox?limit=1000",
                "actions?state=asked",
                "activity",
                "overview",
            ]
            for path in *paths, f"inbox/{asked[0]}", f"inbox/{held[0]}", f"inbox/{held[0]}/tree":
                measure(f"GET /v1/{path[:20]}", env, lambda _, path=path: admin.get(f"/v1/{path}"), rounds)
            measure("GET /metrics", env, lambda _: admin.get("/metrics"), rounds)
            measure("POST /v1/actions", env, lambda n: agent.post("/v1/actions", json={"tool": f"t{n}"}), 20)
            for verb in "approve", "reject":
                for what, ids, many in ("question", asked, len(asked) // 4), ("stage", held, len(held) // 4):
                    answer = lambda _, v=verb, ids=ids: admin.post(f"/v1/actions/{ids.pop()}/{v}", json={})  # noqa: E731
                    measure(f"POST {verb}, each of {many} {what}s", env, answer, many)
        subprocess.run(
            ["interlock", "ledger", "verify"], cwd=project, env=env, check=True, capture_output=True
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
