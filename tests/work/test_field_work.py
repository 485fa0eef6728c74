"""Field cases about ordinary work: a database, a linked worktree, a cache and a server."""

import os
import socket
import time
from contextlib import suppress

import pytest
from harness import tree
from network_lab import rule

MANAGE = """
import socket, sys
try:
    database = socket.create_connection(("127.0.0.1", {port}))
except OSError as error:
    sys.exit(str(error))
database.sendall(" ".join(sys.argv[1:]).encode())
print(database.recv(99).decode())
"""
SERVE = "python -m http.server 8765 --bind 127.0.0.1"
REQUEST = "curl -sS http://127.0.0.1:8765/README.md"


@pytest.fixture(params=["cold", "warm"])
def project(project, request):
    return project.warm() if request.param == "warm" else project


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def is_free(port):
    """A port stays published for a few seconds after its workspace's last command."""
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def test_a_database_gets_no_reset_until_it_is_approved(project, lab):
    received = []
    port = lab.tcp(lambda client: (received.append(client.recv(99)), client.sendall(b"ok")))
    (project / "manage.py").write_text(MANAGE.format(port=port))
    assert "`[network] host_ports`" in project.run("python manage.py showmigrations").err
    project.policy(f"[network]\nhost_ports = [{port}]\n")

    asked = project.run("python manage.py flush --noinput")
    assert (asked.status, asked.out, received) == (75, "", [])
    assert "undo does not cover a database" in " ".join(asked.err.split())
    shown = project.lands("python manage.py showmigrations")
    assert (shown.out, shown.err, received) == ("ok\n", "", [b"showmigrations"])

    project.interlock("approve", asked.id)
    assert project.lands("python manage.py flush --noinput").out == "ok\n"
    assert received == [b"showmigrations", b"flush --noinput"]


def test_a_commit_in_a_linked_worktree_lands_and_is_undone_with_its_git_data(project):
    fix = project.root / "app-fix"
    project.sh(f"git worktree add {fix} -b fix")
    files, git, linked = project.tree(git=False), project.git_state(), tree(fix)
    project.lands("echo patched > fix.txt && git add fix.txt && git commit -m 'Add a fix note'", cwd=fix)
    assert project.sh("git log -1 --format=%s fix; git show fix:fix.txt") == "Add a fix note\npatched\n"
    assert project.tree(git=False) == files
    project.interlock("undo", cwd=fix)
    assert (project.tree(git=False), project.git_state(), tree(fix)) == (files, git, linked)


def test_a_tool_locks_its_cache_in_the_home(project):
    (project.home / ".cache").mkdir()
    home, files = tree(project.home), project.tree()
    built = project.run(
        'c="${XDG_CACHE_HOME:-$HOME/.cache}/demotool"; mkdir -p "$c" && flock "$c/lock" echo built'
    )
    assert (built.status, built.out, built.err, project.json("pending")) == (0, "built\n", "", [])
    assert "Read-only" in project.run("echo ~/other | xargs mkdir").err
    assert (tree(project.home), project.tree()) == (home, files)


def test_a_server_in_the_foreground_answers_a_later_request(project):
    with project.start("run", "-c", SERVE) as server:
        try:
            assert eventually(lambda: project.run(REQUEST).out) == "# App\nRun it.\n"
            said = next(line for line in server.stderr if line.startswith("interlock:"))
            assert "Port 8765 is private" in said and "`[network] publish`" in said
        finally:
            server.terminate()


def test_a_server_in_the_background_is_published_by_policy_and_ended_by_stop(project):
    port = next(filter(is_free, range(20000 + os.getpid() % 1000 * 10, 32768)))
    serve, request = (each.replace("8765", str(port)) for each in (SERVE, REQUEST))
    project.lands(f"{serve} &")
    eventually(lambda: f"Port {port} is private" in project.interlock("output").out)
    assert project.call(*request.split()).returncode == 7
    project.policy(f"[network]\npublish = [{port}]\n[limits]\nseconds = 0")
    assert "`interlock stop`" in project.run("kill -0 4321").err
    assert project.sh(request) == "# App\nRun it.\n"
    assert "`interlock stop`" in project.run(f"{serve} 2>&1 | tail -1 >&2; false").err
    project.interlock("stop")
    assert "interlock" not in project.run("kill -0 4321").err


def test_a_background_process_keeps_the_proxy_and_its_rules(project, lab):
    web = lab.web()
    get = f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}\\n' http://127.0.0.1:{web.port}"
    project.policy(rule("allow", "127.0.0.1"))
    left = project.lands(f"for n in 1 2; do until [ -e go$n ]; do sleep 0.05; done; {get}/$n; done &")
    assert web.seen == []
    (project / "go1").touch()
    assert eventually(lambda: project.interlock("output", left.id).out) == "200\n"
    project.policy(rule("deny", "127.0.0.1"))
    (project / "go2").touch()
    eventually(lambda: project.interlock("output", left.id).out == "200\n403\n")
    assert web.seen == ["/1"]
