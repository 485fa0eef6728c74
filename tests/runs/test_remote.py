"""`run --url`, with a real gateway that has its own home and workspace."""

import http.server
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_lab import Gateway
from harness import Project

from interlock.gate import actions
from interlock.gate.reading.history import story

POLICY = """
[agents]
quarantine_after = 0
[[rule]]
id = "deploys"
verdict = "ask"
command = "touch deployed"
[[rule]]
id = "no-shred"
verdict = "deny"
command = "shred"
[[rule]]
id = "frozen"
verdict = "deny"
effect = "file.*"
path = "./frozen"
[[rule]]
id = "reviewed"
verdict = "ask"
effect = "file.create"
path = "./reviewed*"
[[rule]]
id = "own-server"
verdict = "allow"
host = "127.0.0.1"
agent = "online"
"""
SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    site = Project(tmp_path_factory.mktemp("gateway"))
    site.policy(POLICY)
    with Gateway(site) as gateway:
        yield gateway


def via(gateway, project, name="bot", form="{}\n"):
    (file := project.root / "token").write_bytes(form.format(gateway.token(name)).encode())
    return "--url", gateway.url, "--token-file", file


def answer(gateway, id, verb="approve"):
    gateway.client("ann", "approver").post(f"/v1/actions/{id}/{verb}", json={}).raise_for_status()


def last_run(gateway):
    stories = (story(gateway.home, row) for row in actions.newest(gateway.home.store))
    return next(each for each in stories if "reported isolation" in (each.action.args or {}))


def waiting(project, flags, script):
    process = project.start("run", *flags, "--wait", "60", "-c", script)
    return process, process.stderr.readline().split()[2].rstrip(".")


def test_a_run_lands_and_both_sides_record_it(gateway, project):
    flags = via(gateway, project, form="\ufeff{}\r\n")
    done = project.lands(
        f"echo {SECRET} $MY_PASSWORD > src/new", *flags, "--agent", "x", env={"MY_PASSWORD": "hunter2hunter2"}
    )
    there = last_run(gateway)
    assert [record.kind for record in there.records] == ["decision", "changes", "outcome"]
    assert (there.row.agent, there.row.state, there.report.changes.created) == (
        "bot",
        "committed",
        ["src/new"],
    )
    assert (there.outcome.fields["isolation"], there.outcome.fields["reported"]) == ("staged", True)
    assert "hunter2" not in repr(there.records)
    assert project.json("show", done.id)["agent"] == "bot"
    project.interlock("undo")
    assert not (project / "src/new").exists()


def test_only_scrubbed_text_is_sent(folder):
    bodies = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"name": "bot", "verdict": "allow"}')

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever).start()
        (folder.root / "token").write_text("a-token-of-no-shape")
        flags = "--url", f"http://127.0.0.1:{server.server_port}", "--token-file", folder.root / "token"
        done = folder.run(
            f"touch {SECRET} $MY_PASSWORD \udcff", *flags, env={"MY_PASSWORD": "hunter2hunter2"}
        )
        server.shutdown()
    assert (done.status, done.rules) == (77, ["no-decision"])
    assert b"touch" in bodies[-1]
    assert SECRET.encode() not in bodies[-1]
    assert b"hunter2" not in bodies[-1]


def test_the_gateway_denies_by_the_text_and_by_the_changes(gateway, project):
    flags, before = via(gateway, project), project.tree()
    assert project.run("shred README.md", *flags).rules == ["no-shred"]
    done = project.run(["python", "-c", "open('fro' + 'zen', 'w')"], *flags)
    assert (done.status, done.exit_code, done.rules) == (77, 0, ["frozen"])
    assert last_run(gateway).row.state == "denied"
    assert project.tree() == before


def test_reported_effects_only_add(gateway):
    def verdict(script, *effects):
        body = {"script": script, "workspace": "/w", "home": "/h", "cwd": "/w", "isolation": "staged"}
        body |= {"seal": "0" * 64, "effects": effects}
        return gateway.client().post("/v1/runs", json=body).json()["verdict"]

    assert verdict("shred x", {"kind": "process.exec", "argv": ["true"]}) == "deny"
    assert verdict("cat /w/frozen") == "deny"
    assert verdict('rm -rf "$BUILD"/') == "allow"
    assert verdict("true", {"kind": "file.read", "paths": ["frozen"]}) == "deny"


def test_an_approval_of_changes_fits_one_stage_once(gateway):
    client = gateway.client()
    body = {"script": "make", "workspace": "/w", "home": "/h", "cwd": "/w", "isolation": "staged"}
    run = client.post("/v1/runs", json=body | {"seal": "0" * 64}).json()["id"]

    def judged(stage):
        changes = {"effects": [{"kind": "file.create", "paths": ["reviewed"]}], "stage": stage * 64}
        return client.post(f"/v1/runs/{run}/changes", json=changes).json()

    answer(gateway, judged("a")["id"])
    assert judged("b")["verdict"] == "ask"
    with ThreadPoolExecutor(10) as pool:
        assert [each["verdict"] for each in pool.map(judged, "a" * 10)].count("allow") == 1


def test_a_run_is_only_its_own_agents(gateway, folder):
    folder.lands("true", *via(gateway, folder))
    path, body = f"/v1/runs/{last_run(gateway).row.id}/outcome", {"outcome": "failed", "isolation": "none"}
    assert gateway.client("other").post(path, json=body).status_code == 404
    assert gateway.client().post(path, json=body).status_code == 409


def test_a_question_is_answered_there_for_one_exact_run(gateway, folder):
    flags, script = via(gateway, folder), "touch deployed; sh job.sh"
    (folder / "job.sh").write_text("true")
    asked = folder.run(script, *flags)
    assert (asked.status, asked.rules, folder.json("pending")) == (75, ["deploys"], [])
    answer(gateway, asked.id)
    (folder / "job.sh").write_text("touch other")
    assert folder.run(script, *flags).outcome == "asked"
    (folder / "job.sh").write_text("true")
    folder.lands(script, *flags)
    assert folder.run(script, *flags).outcome == "asked"


def test_the_next_try_lands_the_approved_stage_once(gateway, folder):
    flags, script = via(gateway, folder), "date +%N | tee reviewed-$RANDOM"
    held = folder.run(script, *flags)
    assert (held.status, held.rules) == (75, ["reviewed"])
    assert "gateway" in folder.interlock("approve", folder.wait_for_pending(), status=1).err
    answer(gateway, held.id)
    assert folder.lands(script, *flags).out == ""
    assert [file.read_text() for file in folder.path.iterdir()] == [held.out]
    assert last_run(gateway).row.state == "committed"
    assert folder.run(script, *flags).outcome == "held"


@pytest.mark.parametrize(("verb", "status"), [("approve", 0), ("reject", 77)])
@pytest.mark.parametrize("name", ["deployed", "reviewed"])
def test_a_waiting_run_follows_the_answer(gateway, folder, name, verb, status):
    process, id = waiting(folder, via(gateway, folder), f"touch {name}")
    answer(gateway, id, verb)
    process.communicate()
    assert (process.returncode, (folder / name).exists()) == (status, not status)
    assert folder.json("pending") == []


def test_a_built_in_rule_on_both_sides_takes_one_approval(gateway, project):
    flags = via(gateway, project)
    for script, more in (("rm -r not*", ()), ("cat .env", ()), ("touch free", ("--unconfined",))):
        stopped = project.run(script, *flags, *more)
        assert stopped.status == 75
        answer(gateway, stopped.id)
        project.lands(script, *flags, *more)
    assert last_run(gateway).report.isolation == "none"


def test_this_machine_keeps_its_say(gateway, folder):
    flags = via(gateway, folder)
    folder.policy('[[rule]]\nid = "mine"\nverdict = "ask"\ncommand = "touch"')
    ours = folder.run("touch deployed", *flags)
    folder.interlock("approve", ours.id)
    theirs = folder.run("touch deployed", *flags)
    assert (ours.rules, theirs.rules) == (["mine"], ["deploys"])
    answer(gateway, theirs.id)
    folder.lands("touch deployed", *flags)
    folder.interlock("halt")
    assert folder.run("true", *flags).rules == ["halted"]


def test_the_gateways_task_bounds_the_run(gateway, project):
    words = "task", "create", "--agent", "bot", "--path", "./src", "--bytes", "1500", "--actions", "2"
    flags = *via(gateway, project), "--task", gateway.project.interlock(*words).out.strip()
    assert project.lands("ls -A; head -c 1000 /dev/zero > src/one", *flags).out == "src\n"
    assert project.run("head -c 1000 /dev/zero > src/two", *flags).outcome == "held"
    assert project.run("true", *flags).status == 77


def test_the_token_stays_out_of_reach(gateway, folder):
    token = gateway.token()
    (folder / "key[1]").write_text(token)
    folder.warm()
    flags = "--url", gateway.url, "--token-file", "key[1]"
    done = folder.lands(
        "cat key*; env; cat /proc/*/environ /proc/*/cmdline; true", *flags, env={"NOTE": f"a {token}"}
    )
    assert "PATH=" in done.out
    assert token not in done.out + done.err
    assert not [
        file for file in folder.state.rglob("*") if file.is_file() and token.encode() in file.read_bytes()
    ]


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no token"), ("a\nb\n", "more than a token"), (None, "cannot read")]
)
def test_a_bad_token_file_is_explained(folder, text, cause):
    if text is not None:
        (folder.root / "token").write_text(text)
    done = folder.run("true", "--url", "http://127.0.0.1:1", "--token-file", folder.root / "token")
    assert done.status == 125
    assert cause in done.err


def test_connections_need_the_word_of_both(gateway, folder):
    folder.policy('[[rule]]\nid = "own-server"\nverdict = "allow"\nhost = "127.0.0.1"')
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            script = f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}' 127.0.0.1:{server.server_port}"
            refused = folder.lands(script, *via(gateway, folder))
            assert (refused.out, "word of the gateway" in refused.err) == ("403", True)
            assert folder.lands(script, *via(gateway, folder, "online")).out == "501"
            assert last_run(gateway).report.reached == ("127.0.0.1",)
            folder.policy("")
            assert folder.lands(script, *via(gateway, folder, "online")).out == "403"
        finally:
            server.shutdown()


def test_later_writes_of_a_background_process_are_judged_there(gateway, folder):
    folder.lands(
        "(until [ -e go ]; do sleep 0.1; done; touch frozen; sleep 60) >/dev/null 2>&1 &",
        *via(gateway, folder),
    )
    folder.sh("touch go; while interlock ps --json | grep -q id; do sleep 0.2; done")
    assert not (folder / "frozen").exists()
    assert folder.json("log")[0]["rules"] == ["frozen"]


@pytest.mark.slow
def test_without_its_gateway_nothing_runs_or_lands_and_nothing_is_lost(folder, tmp_path_factory):
    script = "echo work > result; echo ready; read -r _"
    with Gateway(Project(tmp_path_factory.mktemp("gone"))) as gateway:
        flags = via(gateway, folder)
        process = folder.start("run", *flags, "-c", script)
        assert process.stdout.readline() == "ready\n"
        gateway.stop(signal.SIGKILL)
        process.communicate("\n")
        denied = folder.run("touch x", *flags)
        gateway.flags = "--port", gateway.url.rpartition(":")[2].strip("/")
        gateway.start()
        assert (process.returncode, denied.status, list(folder.path.iterdir())) == (75, 77, [])
        assert folder.lands(script, *flags).out == ""
    assert (folder / "result").read_text() == "work\n"


@pytest.mark.parametrize("lost", ["/v1/me", "/v1/actions/", "/changes"])
def test_a_lost_answer_never_runs_an_approved_command_again(gateway, folder, lost):
    losing = []

    class Unsteady(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            told = gateway.client().request(self.command, self.path, content=body)
            if not any(part in self.path for part in losing):
                self.send_response(told.status_code)
                self.end_headers()
                self.wfile.write(told.content)

        do_POST = do_GET

    script = "date +%N | tee reviewed-$RANDOM"
    with http.server.HTTPServer(("127.0.0.1", 0), Unsteady) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        flags = "--url", f"http://127.0.0.1:{server.server_port}", *via(gateway, folder)[2:]
        held = folder.run(script, *flags)
        answer(gateway, held.id)
        losing.append(lost)
        failed = folder.run(script, *flags)
        assert (failed.out, failed.rules) == ("", ["no-decision"])
        losing.clear()
        if lost == "/changes":  # The approval was used up.
            answer(gateway, folder.run(script, *flags).id)
        assert folder.lands(script, *flags).out == ""
        server.shutdown()
    assert [file.read_text() for file in folder.path.iterdir()] == [held.out]


def test_an_approval_covers_the_input(gateway, project):
    flags, script = via(gateway, project), "touch deployed; cat"
    id = project.run(script, *flags, input="select 1;").id
    assert last_run(gateway).action.args["stdin text"] == "select 1;"
    answer(gateway, id)
    assert project.run(script, *flags, input="drop table a;").outcome == "asked"
    assert project.lands(script, *flags, input="select 1;").out == "select 1;"


def test_the_gateway_sees_what_follows_a_false_secret(gateway, project):
    project.run(script := """echo 'password="'; shred data; echo '"'""", *via(gateway, project))
    assert last_run(gateway).action.script == script
