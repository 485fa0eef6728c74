"""Real programs under `interlock run`. Interlock's resolver is replaced: `*.test` is this test's loopback."""

import io
import json
import os
import resource
import shutil
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from network_lab import CREDENTIAL, rule

RESOLVER = """
import os, socket

def resolve(host, *more, real=socket.getaddrinfo, **options):
    if host != "127.0.0.1" and not host.endswith(".test"):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return real("127.0.0.1", *more, **options)

if "INTERLOCK_SANDBOX" not in os.environ:
    socket.getaddrinfo = resolve
"""


@pytest.fixture
def online(folder):
    (site := folder.root / "site").mkdir()
    (site / "sitecustomize.py").write_text(RESOLVER)
    folder.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), folder.env.get("PYTHONPATH")]))
    folder.policy(rule("allow", "127.0.0.1", "files.test"))
    return folder


@pytest.fixture
def files(lab, online):
    """A folder, and the URL that it is served at."""
    (root := online.root / "served").mkdir()
    return root, f"http://files.test:{lab.web(partial(SimpleHTTPRequestHandler, directory=root)).port}"


def test_what_was_sent_is_named_when_files_are_held_or_undone(lab, online):
    online.sh("mkdir notes; echo mine > notes/todo")
    held = online.held(f"curl -fsS http://files.test:{(port := lab.web().port)}/; rm -r notes")
    warning = "What was sent to files.test cannot be taken back."
    assert (warning in held.err, held.hosts) == (True, ["files.test"])
    assert f"files.test:{port}" in online.interlock("show", held.id).out
    online.interlock("approve", held.id)
    assert warning in online.interlock("undo").out


@pytest.mark.slow
def test_what_was_sent_is_named_when_the_disk_is_full(lab, online):
    script = f"curl -fsSo page http://files.test:{lab.web().port}/; echo ready; read -r _"
    process = online.start("run", "-c", script)
    assert process.stdout.readline() == "ready\n"
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
    said = process.communicate("\n")[1]
    assert process.returncode == 125 and "cannot be taken back" in said and "has not run" not in said, said


def test_the_daemon_serves_the_proxy_too(lab, folder):
    """By address, since the daemon ignores PYTHONPATH and would ask the real resolver about a name."""
    folder.policy(rule("allow", "127.0.0.1"))
    web = lab.web()
    folder.warm().lands(f"curl -fsS --noproxy '' http://127.0.0.1:{web.port}/")
    assert web.seen == ["/"]


def test_a_host_is_asked_about_once(lab, online):
    web = lab.web()
    fetch = f"curl -fsS http://a.test:{web.port}/"
    refused = online.run(fetch)
    (question,) = online.json("pending")
    assert (refused.status, web.seen) == (22, [])
    assert f"interlock approve {question['id'][:12]} --remember" in refused.err
    assert "connects to a.test" in online.interlock("show", question["id"]).out
    online.interlock("approve", question["id"], "--remember")
    assert online.lands(fetch).err == online.lands(fetch).err == ""
    assert web.seen == ["/", "/"]


def test_a_running_command_gets_through_once_approved(lab, online):
    fetch = f"curl -fs -o /dev/null http://a.test:{lab.web().port}/"
    with online.during(fetch, then=fetch) as result:
        online.interlock("approve", online.wait_for_pending())
    assert (result.status, result.err) == (0, "")


def test_a_host_that_was_approved_in_the_text_is_not_asked_about_again(lab, online):
    online.policy(rule("allow", "127.0.0.1") + rule("ask", "*.test"))
    port = lab.web().port
    script = f"curl -fs http://a.test:{port}/ && ! curl -fs $(tr x b <<< http://x.test:{port}/)"
    online.interlock("approve", online.run(script).id)
    online.lands(script)
    assert ["b.test" in each["command"] for each in online.json("pending")] == [True]


@pytest.mark.parametrize("start", ["${HTTP_PROXY%:*}", "127.0.0.1"], ids=["own password", "none"])
def test_one_command_cannot_use_the_proxy_of_another(lab, online, start):
    web = lab.web()
    with online.during("echo ${HTTP_PROXY##*:} > /tmp/port"):
        theirs = f"{start}:$(cat /tmp/port)"
        assert (
            "needs the user name" in online.lands(f"curl -sS -x {theirs} http://files.test:{web.port}/").out
        )
    assert web.seen == []


def test_the_private_loopback_stays_direct_and_a_dry_run_stays_in(lab, online):
    web = lab.web()
    assert online.run(f"curl -fs http://127.0.0.1:{web.port}/").status == 7
    assert online.run(f"curl -fs http://files.test:{web.port}/", "--dry-run").exit_code
    assert web.seen == []


def test_the_users_proxy_is_used_and_not_shown(lab, online):
    web, (port, asked) = lab.web(), lab.proxy()
    online.policy(rule("allow", "unresolved.example"))
    theirs = dict.fromkeys(["http_proxy", "npm_config_proxy"], f"http://{CREDENTIAL}@127.0.0.1:{port}")
    result = online.lands(f"curl -fsS http://unresolved.example:{web.port}/; env", env=theirs)
    assert (asked, web.seen) == ([f"unresolved.example:{web.port}"], ["/"])
    assert CREDENTIAL not in result.out


@pytest.mark.parametrize("installer", ["pip install --no-compile", "uv pip install"])
def test_python_packages(online, files, installer):
    root, url = files
    (root / "demo").mkdir()
    with zipfile.ZipFile(root / "demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "answer = 42")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    quiet = {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_NO_CONFIG": "1"}
    online.lands(f"{installer} --index-url {url} --trusted-host files.test --target lib demo", env=quiet)
    assert (online / "lib/demo.py").read_text() == "answer = 42"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_npm(online, files):
    root, url = files
    manifest = json.dumps({"name": "demo", "version": "1.0.0"}).encode()
    with tarfile.open(root / "demo.tgz", "w:gz") as archive:
        (member := tarfile.TarInfo("package/package.json")).size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    (online / "package.json").write_text("{}")
    online.lands(f"npm install --registry {url} --no-audit --no-update-notifier {url}/demo.tgz")
    assert (online / "node_modules/demo/package.json").read_bytes() == manifest


def test_git(online, files):
    root, url = files
    online.sh("git init -q; echo hi > a; git add a; git commit -qm A; git update-server-info", cwd=root)
    online.lands(f"git clone -q {url}/.git copy")
    assert (online / "copy/a").read_text() == "hi\n"


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
def test_git_over_ssh(lab, online):
    greetings = []
    port = lab.tcp(lambda client: greetings.append(client.recv(7)))
    result = online.run(f"git ls-remote ssh://files.test:{port}/x", env={"GIT_SSH_COMMAND": "ssh -F none"})
    assert greetings == [b"SSH-2.0"], result


def test_a_program_that_drops_the_password(lab, online):
    web = lab.web()
    online.lands(f"curl -fsS -x socks5h://${{HTTP_PROXY#*@}} http://files.test:{web.port}/")
    assert web.seen == ["/"]
