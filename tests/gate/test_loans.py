"""Pushing and signing with what a rule lends, and the rule that is offered without it."""

import base64
import os
import re
import shutil
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

PASSWORD = "c0rrect-horse-staple"
SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


def git_over_http(root):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if (
                self.headers["Authorization"]
                != f"Basic {base64.b64encode(f'jo:{PASSWORD}'.encode()).decode()}"
            ):
                self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            variables = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "jo"}
            variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            variables |= {"CONTENT_TYPE": self.headers["Content-Type"] or ""}
            answer = subprocess.check_output(["git", "http-backend"], input=body, env=variables)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

        do_POST = do_GET

    return serving(HTTPServer(("127.0.0.2", 0), Handler))


def rule_in(advice):
    """The offered rule, as a person would type it."""
    lines = advice.partition("with these lines: ")[2]
    assert lines, advice
    return "[[rule]]\n" + re.sub(r", (?=\w+ = )", "\n", lines)


def test_a_push_gets_the_helpers_answer_for_the_granted_host_alone(project):
    reachable = '[[rule]]\nid = "remote"\nverdict = "allow"\nhost = "127.0.0.2"\n'
    with git_over_http(project.root) as port:
        project.sh(
            f"""git init -q --bare ../remote.git; git remote add origin http://127.0.0.2:{port}/remote.git
            git remote add other http://127.0.0.3; git config --global credential.helper store
            echo http://jo:{PASSWORD}@127.0.0.2:{port} > ~/.git-credentials
            echo http://jo:another-password@127.0.0.3 >> ~/.git-credentials"""
        )
        project.policy(reachable)
        offered = rule_in(project.run("git push -u origin main").err)
        project.policy(offered)
        result = project.lands("git push -u origin main 2>&1")
        assert project.run("git push -f origin main").outcome == "asked"
        assert "transport 'file' not allowed" in project.run("git push . main:copy").err
        assert "did not get" in project.run("git push --receive-pack=true ../remote.git main").err
    assert project.sh("git -C ../remote.git rev-parse main") == project.sh("git rev-parse origin/main")
    assert "git-credentials" in project.interlock("show", result.id).out
    project.policy(offered.replace("git push", "git credential"))
    asked = project.lands("git credential fill", input=f"url=http://127.0.0.2:{port}\n")
    assert "password=[secret git-credentials]" in asked.out
    assert project.run("git credential fill", input="url=http://127.0.0.3\n").status == 128


def test_a_secret_reaches_its_host_and_no_other(project):
    project.interlock("secret", "set", "LOGIN", input=base64.b64encode(f"jo:{PASSWORD}".encode()).decode())
    command = 'curl -fsS -H "Authorization: Basic $LOGIN"'
    rules = '[[rule]]\nid = "remote"\nverdict = "allow"\nhost = "127.0.0.2"\n'
    rules += f"[[rule]]\nid = 'api'\nverdict = 'allow'\ncommand = '{command}'\nsecrets = 'LOGIN'\n"
    with git_over_http(project.root) as port:
        script = f"{command} http://127.0.0.2:{port}/app/.git/HEAD"
        project.policy(rules + "reach = '127.0.0.2'")
        assert project.lands(script).out == "ref: refs/heads/main\n"
        project.policy(rules)
        result = project.run(script)
        assert (result.out, "granted-hosts" in result.err) == ("", True)


@pytest.mark.skipif(not SSHD or os.geteuid() == 0, reason="needs sshd, and an unprivileged user")
def test_a_push_uses_the_ssh_agent(project):
    root, keys = project.root, project.home / ".ssh"
    keys.mkdir()
    project.sh(f"ssh-keygen -qt ed25519 -N '' -f ../host; ssh-keygen -qt ed25519 -N '' -f {keys}/id_ed25519")
    options = [f"-oAuthorizedKeysFile={keys}/id_ed25519.pub", "-oStrictModes=no", "-oUsePAM=no"]

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            argv = [SSHD, "-i", "-f", os.devnull, "-h", root / "host", *options]
            subprocess.run(argv, stdin=self.request, stdout=self.request, check=False)

    project.env["SSH_AUTH_SOCK"] = str(root / "a")
    project.env["GIT_SSH_COMMAND"] = f"ssh -F /dev/null -o UserKnownHostsFile={keys}/known_hosts"
    with (
        serving(socketserver.TCPServer(("127.0.0.2", 0), Handler)) as port,
        subprocess.Popen(["ssh-agent", "-D", "-a", root / "a"], stdout=subprocess.PIPE) as agent,
    ):
        try:
            agent.stdout.readline()
            project.sh(
                f"""ssh-add -q {keys}/id_ed25519; git init -q --bare ../remote.git
                echo "[127.0.0.2]:{port} $(cat ../host.pub)" > {keys}/known_hosts
                git remote add origin ssh://127.0.0.2:{port}{root}/remote.git"""
            )
            project.policy('[[rule]]\nid = "remote"\nverdict = "allow"\nhost = "127.0.0.2"\n')
            offered = rule_in(project.run("git push origin main").err)
            project.policy(offered)
            project.lands("git push origin main")
            project.policy(offered.replace("git push", "ssh -F /dev/null"))
            login = (
                f"ssh -F /dev/null -o UserKnownHostsFile={keys}/known_hosts -p {port} 127.0.0.2 echo there"
            )
            assert project.lands(login).out == "there\n"
            project.policy(offered.replace("git push", "ls"))
            assert project.lands(f"ls {keys}").out.split() == ["id_ed25519.pub", "known_hosts"]
        finally:
            agent.terminate()
    assert project.sh("git -C ../remote.git rev-parse main") == project.sh("git rev-parse main")


@pytest.mark.skipif(not shutil.which("gpg-agent"), reason="needs GnuPG")
def test_a_commit_is_signed_by_the_gpg_agent(project):
    try:
        project.sh("gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' ed25519")
        project.policy(rule_in(project.run("git commit -qS -am Signed").err))
        project.lands("git commit -qS -am Signed")
        assert project.sh("git log -1 --format='%G? %s'") == "G Signed\n"
    finally:
        project.sh("gpgconf --kill all")


@pytest.mark.parametrize(
    ("script", "said", "offered"),
    [
        (
            "docker build .",
            "Cannot connect to the Docker daemon",
            'verdict = "ask", command = "docker build"',
        ),
        ("gh pr list | cat; false", "please run:  gh auth login", 'command = "gh pr list", outside = true'),
        ("docker build .", "unknown flag", None),
        ("make", "test failed: Cannot connect to the Docker daemon", None),
    ],
)
def test_a_rule_is_offered_only_where_one_would_help(folder, script, said, offered):
    stub = folder.root / script.split()[0]
    stub.write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1\n")
    stub.chmod(0o755)
    result = folder.run(script, env={"PATH": f"{folder.root}:{folder.env['PATH']}"})
    assert offered in result.err if offered else result.err == f"{said}\n"
