import base64
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from harness import make_removable
from library_lab import Library
from skill_lab import COUNT_SH, write_skill

from interlock.gate.access import secrets
from interlock.model.errors import InterlockError
from interlock.skills import library
from interlock.skills.library import git, sources

TOKEN = "plain-words-that-open-it"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = Library(tmp_path, monkeypatch)
    for name in ("one", "two"):
        write_skill(lab / "repo/skills" / name)
    lab.sh(
        "git init -qb main; git add .; git commit -qm First; git tag -am v1 v1;"
        "echo new > skills/one/new; git add .; git commit -qm Second",
        cwd=lab / "repo",
    )
    lab.url = f"file://{lab / 'repo'}"
    yield lab
    make_removable(tmp_path)


class Handler(BaseHTTPRequestHandler):
    """git's own http-backend, behind a password."""

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        given = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        server.logins.append(given)
        if server.moved:
            return self.answer(302, [f"Location: {server.moved}{self.path}"])
        if given.partition(":")[2] != TOKEN:
            headers = ['WWW-Authenticate: Basic realm="git"', "Content-Type: text/plain"]
            return self.answer(401, headers, f"refused {given}".encode())
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        done = subprocess.run(["git", "http-backend"], env=variables, input=body, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        return self.answer(200, head.decode().splitlines(), content)

    do_POST = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for header in (*headers, f"Content-Length: {len(body)}"):
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(root, moved=None):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.moved, server.logins = root, moved, []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_ref_and_a_folder_choose_what_is_pinned(lab):
    first = lab.sh("git -C repo rev-parse v1^{commit}").strip()
    for words in [f"{lab.url}#v1"], [lab.url, "--ref", first], ["repo", "--ref", first[:10]]:
        lab.skill("add", *words, "--path", "./skills/one/")
        [pinned] = library.listing(lab.opened)
        assert "new" not in pinned.files and pinned.origin.endswith(f"#{first}:skills/one")
    assert "+new" in lab.skill("add", lab.url)
    from_git = library.listing(lab.opened)
    assert [each.name for each in from_git] == ["one", "two"]
    assert library.add(lab.opened, lab.place, "repo/skills/one").hash == from_git[0].hash
    assert "couldn't find remote ref" in lab.skill("add", f"{lab.url}#v9", status=1)
    assert "not a branch" in lab.skill("add", lab.url, "--ref=--upload-pack=true", status=1)
    assert "no skill.toml" in lab.skill("add", lab.url, "--path", "../skills", status=1)


def test_no_filter_or_hook_runs_and_no_link_or_submodule_is_followed(lab):
    lab.sh(
        """
        echo '* filter=x eol=crlf' > skills/one/.gitattributes
        ln -s ../../README skills/two/link; echo private > README
        git add .; git commit -qm Third
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),skills/one/vendor
        git commit -qm Fourth
        mkdir ~/hooks; printf '#!/bin/sh\\ntouch ~/ran\\n' > ~/hooks/reference-transaction; chmod +x ~/hooks/*
        git branch third HEAD^
        git config --global filter.x.smudge 'touch ~/ran'; git config --global core.hooksPath ~/hooks
        """,
        cwd=lab / "repo",
    )
    lab.skill("add", lab.url, "--ref", lab.sh("git -C repo rev-parse third")[:12], "--path", "skills/one")
    assert Path(library.find(lab.opened, "one").folder, "count.sh").read_bytes() == COUNT_SH.encode()
    assert not (lab.home / "ran").exists()
    assert "link is a symbolic link" in lab.skill("add", lab.url, "--path", "skills/two", status=1)
    assert "vendor is a submodule" in lab.skill("add", lab.url, "--path", "skills/one", status=1)


@pytest.mark.parametrize("way", ["url", "user", "variable", "secret", "wrong"])
def test_a_token_opens_a_private_repository_and_is_left_nowhere(lab, monkeypatch, way):
    # The user's git would store each login and trace all that it does, and each git's words are noted.
    lab.sh("git config --global credential.helper store; git config --global trace2.normalTarget ~/trace2")
    wrapper = lab.home / "git"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> ~/words\nexec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.home}:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_TRACE_CURL", str(lab.home / "trace"))
    monkeypatch.setenv("GIT_TRACE_REDACT", "0")
    monkeypatch.setenv("OPENER", f"{TOKEN}\n")
    if way == "secret":
        secrets.set_secret(lab.opened, lab.place, "opener", TOKEN.encode())
    login = {"url": f"ann:{TOKEN}@", "user": f"{TOKEN}@", "wrong": f"ann:{TOKEN}x@"}.get(way, "")
    flags = {"variable": ["--token-env", "OPENER"], "secret": ["--token-secret", "opener"]}.get(way, [])
    with serving(lab.path) as server:
        said = lab.skill("add", f"http://{login}{server.address}/repo#v1", *flags, status=int(way == "wrong"))

    assert len(library.listing(lab.opened)) == (0 if way == "wrong" else 2)
    assert TOKEN not in said + lab.skill("list", "--json")
    assert "fetch" in (lab.home / "words").read_text()
    assert not (lab.home / "trace").exists()
    files = [path for path in lab.root.rglob("*") if path.is_file() and path.parent.name != "secrets"]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


def test_a_token_does_not_follow_a_redirect_to_another_site(lab):
    with serving(lab.path) as other, serving(lab.path, f"http://{other.address}") as server:
        assert "--token-secret" in lab.skill("add", f"http://ann:{TOKEN}@{server.address}/repo", status=1)
    assert other.logins == [""]


@pytest.mark.parametrize(
    "url",
    [
        f"https://ann:{TOKEN}/x@a.example/r",
        f"https://ann:{TOKEN}",
        f"https://a.example/r?token={TOKEN}",
        f"https://ann:{TOKEN}%0A@a.example/r",
        f"http://ann:{TOKEN}@a.example/r",
        f"ssh://ann:{TOKEN}@a.example/r",
        f"ftp://{TOKEN}@a.example/r",
    ],
)
def test_a_url_that_could_leak_its_token_is_refused_without_repeating_it(url):
    with pytest.raises(InterlockError) as caught:
        git.remote(url)
    assert TOKEN not in f"{caught.value}{caught.value.hint}"


def names_in(lab, source):
    with sources.found(lab.place, str(source)) as found:
        return [each.name for each in found]


def test_skills_at_both_levels_are_found_but_no_fixture_or_hidden_one(lab):
    for path in "top", "top/fixture", "skills/.old", "skills/one/fixture":
        write_skill(lab / "repo" / path)
    lab.sh("git add .; git commit -qm Third", cwd=lab / "repo")
    assert names_in(lab, lab / "repo") == names_in(lab, lab.url) == ["one", "two", "top"]


def test_a_local_repository_may_be_bare_or_be_followed_by_a_ref(lab):
    lab.sh("git clone -q --bare . ../bare.git; rm -r skills", cwd=lab / "repo")
    assert names_in(lab, lab / "bare.git") == names_in(lab, lab / "repo#v1") == ["one", "two"]
