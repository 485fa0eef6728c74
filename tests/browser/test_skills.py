"""The catalogue of skills: its routes, its page in the dashboard, and the static site."""

import shlex
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from browser_lab import accessible, serving
from playwright.sync_api import expect
from skill_lab import COUNT, write_skill

from interlock import server
from interlock.gate.actions import now_ms
from interlock.model.errors import InterlockError
from interlock.skills import library, results, site

WEB = Path(server.__file__).with_name("web")
MARKUP = "<img src=x onerror=alert(1)></script><b>bold</b>"
RELEASE = f"""
[pathway.tag]
summary = "Tag the current commit. {MARKUP}"
steps = ["verify.sh", "tag.sh"]
requires = ["git"]
writes = [".git/**"]
hosts = ["git.example"]
secrets = ["FORGE_TOKEN"]
produces = ["release.txt"]
check = [{{ path = "release.txt", contains = ["tagged"] }}]
destructive = true

[pathway.tag.inputs]
VERSION = {{ type = "string", description = "The tag's name.", pattern = 'v[0-9.]+' }}
CHANNEL = {{ type = "choice", choices = ["stable", "beta"], default = "stable" }}

[pathway.preview]
summary = "List what would be shipped."
steps = ["verify.sh"]

[blueprint]
start = "ready"
terminal = ["released"]
states = {{ ready = "Nothing is tagged.", verified = "", released = "The tag exists." }}
transition = [
  {{ from = "ready", to = "verified", label = "verify", guard = "tree_is_clean", steps = ["verify.sh"] }},
  {{ from = "verified", to = "released", label = "tag", steps = ["tag.sh"] }},
]
"""
FILES = {
    "SKILL.md": f"---\nname: release\ndescription: Releases a repository.\n---\n\n# Release\n{MARKUP}\n",
    "verify.sh": f"#!/bin/sh\n# {MARKUP} \u202e\necho verified\n",
    "tag.sh": '#!/bin/sh\necho "tagged $VERSION" > release.txt\n',
    "count.sh": None,
    ".settings": "for the author alone\n",
    "logo.bin": b"\0\1\2",
    "long.txt": "line\n" * 60_000,
}


def pin(gateway, name, toml=COUNT, files=None):
    return library.add(gateway.home, gateway.place, write_skill(gateway.project.root / name, toml, files))


def stock(gateway):
    pin(gateway, "lines")
    release = pin(gateway, "release", RELEASE, FILES)
    where = f"cannot read {gateway.project.root}/tmp/x"
    tested = [
        results.Result("release", "tag", "a clean tree", "pass", time=now_ms()),
        results.Result("release", "tag", "a dirty tree", "fail", where, where, time=now_ms()),
    ]
    results.keep(gateway.home, release.hash, "tag", tested)
    script = Path(pin(gateway, "spoilt").folder, "count.sh")
    script.chmod(0o755)
    script.write_text("#!/bin/sh\necho planted\n")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with serving(tmp_path_factory) as gateway:
        stock(gateway)
        yield gateway


def code(gateway, name, path, hash=None):
    query = {"path": path, "hash": hash or library.find(gateway.home, name).hash}
    return gateway.client("eve", "auditor").get(f"/v1/library/skills/{name}/code", params=query)


def test_the_routes_are_not_for_agents(gateway):
    hash = library.find(gateway.home, "lines").hash
    for path in "", "/pins", "/skills/lines", f"/skills/lines/code?path=count.sh&hash={hash}":
        assert gateway.client("bot").get(f"/v1/library{path}").status_code == 403
        assert gateway.client("eve", "auditor").get(f"/v1/library{path}").status_code == 200
    assert gateway.client("eve", "auditor").get("/v1/library/skills/absent").status_code == 404


def test_code_comes_only_from_the_pinned_copy(gateway):
    (gateway.project.root / "release/tag.sh").write_text("edited at the source")
    assert code(gateway, "release", "tag.sh").json() == {"text": FILES["tag.sh"], "note": ""}
    for path in "./tag.sh", "../../policy.toml", str(gateway.log_file), "absent":
        assert code(gateway, "release", path).status_code == 404
    assert code(gateway, "release", "tag.sh", hash="0" * 64).status_code == 409
    drifted = code(gateway, "spoilt", "count.sh")
    assert drifted.status_code == 409 and "count.sh was changed" in drifted.text
    assert code(gateway, "release", "logo.bin").json()["text"] == ""
    assert "of 300,000 bytes" in code(gateway, "release", "long.txt").json()["note"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_tells_nothing_of_the_machine(gateway, tmp_path):
    site.export(gateway.home, WEB, tmp_path)
    everything = b"".join(contents(tmp_path).values()).decode()
    assert "a dirty tree" in everything and "echo verified" in everything
    for private in str(gateway.project.root), str(WEB), "for the author alone", "planted":
        assert private not in everything


def test_an_export_replaces_only_its_own_files(gateway, tmp_path):
    def refused(folder, why):
        before = contents(folder)
        with pytest.raises(InterlockError, match=why):
            site.export(gateway.home, WEB, folder)
        assert contents(folder) == before

    (tmp_path / "notes.txt").write_text("mine")
    refused(tmp_path, "not an earlier export")

    folder = tmp_path / "new/site"
    pin(gateway, "passing")
    site.export(gateway.home, WEB, folder)
    (folder / "CNAME").write_text("mine")
    before = contents(folder)
    library.remove(gateway.home, "passing")
    site.export(gateway.home, WEB, folder)
    (gone,) = before.keys() - contents(folder).keys()
    assert b"passing" in before[gone] and (folder / "CNAME").read_text() == "mine"

    (folder / "index.html").write_text("edited by hand")
    refused(folder, "index.html is not as an earlier export left it")


def browse(page):
    """What the dashboard and the static site must both do."""
    expect(page.locator(".skill h2")).to_have_text("lines")
    expect(page.locator(".queue li", has_text="spoilt")).to_contain_text("Blocked")
    page.get_by_role("searchbox").fill("CURRENT commit")
    expect(page.locator(".queue li")).to_have_count(1)
    page.keyboard.press("Enter")
    skill = page.locator(".skill")
    for text in (
        "Pin verified",
        "Destructive",
        "git.example",
        "FORGE_TOKEN",
        "contains `tagged`",
        "tree_is_clean",
    ):
        expect(skill).to_contain_text(text)
    expect(page.locator(".copyable pre")).to_have_text("interlock skill run release/tag --set VERSION=TEXT")
    expect(page.locator(".results .badge")).to_have_text(["Passed", "Failed"])
    expect(page.locator(".diagram .marked", has_text="tag.sh")).to_have_count(1)
    expect(page.locator(".file tr").nth(1).locator("td")).to_have_text(["2", f"# {MARKUP} U+202E"])
    page.locator("summary", has_text="SKILL.md").click()
    expect(page.locator(".file", has_text="SKILL.md")).to_contain_text(f"# Release7{MARKUP}")
    expect(page.locator("main :is(img, b)")).to_have_count(0)
    page.get_by_role("link", name="preview").click()
    expect(page.locator(".diagram .marked", has_text="verify.sh")).to_have_count(1)
    expect(page.locator(".diagram .marked", has_text="tag.sh")).to_have_count(0)

    page.get_by_role("searchbox").fill("")
    page.get_by_role("link", name="spoilt").click()
    expect(page.get_by_role("alert")).to_contain_text("count.sh was changed")
    expect(page.locator(".file")).to_have_count(0)


def test_the_page_shows_the_library(gateway, visit):
    browse(visit(gateway, "#/skills", name="eve", role="auditor"))


@contextmanager
def published(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as host:
        Thread(target=host.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{host.server_port}"
        finally:
            host.shutdown()


@pytest.mark.slow
def test_the_static_site_works_as_a_file_and_under_any_path(gateway, browser, tmp_path):
    done = gateway.project.interlock("skill", "export", tmp_path / "some where")
    assert "Exported 3 skills" in done.out and "count.sh was changed" in done.err
    with published(tmp_path) as origin:
        for base in f"{origin}/some%20where/", f"{(tmp_path / 'some where').as_uri()}/":
            with browser.new_page() as page:
                faults, asked = [], []
                page.on("console", lambda line, faults=faults: faults.append(line.text))
                page.on("pageerror", lambda error, faults=faults: faults.append(error))
                page.on("request", lambda request, asked=asked: asked.append(request.url))
                page.goto(f"{base}index.html")
                browse(page)
                assert not faults and all(url.startswith(base) for url in asked)
                accessible(page)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_is_accessible_and_fits(gateway, visit, width):
    page = visit(gateway, "#/skills/release/tag", width=width)
    expect(page.locator(".file tr")).to_have_count(5)
    accessible(page)
    assert page.locator(".skill").evaluate("(node) => node.scrollWidth <= node.clientWidth")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    assert shlex.split(page.evaluate("navigator.clipboard.readText()"))[3] == "release/tag"
    page.goto(f"{gateway.origin}/#/skills")
    page.get_by_role("searchbox").fill("shipped")
    expect(page.locator("a.hit")).to_have_text("preview")
    accessible(page)


@pytest.mark.slow
def test_the_page_follows_the_library(tmp_path_factory, visit):
    with serving(tmp_path_factory) as gateway:
        page = visit(gateway, "#/skills")
        expect(page.get_by_text("No skills yet")).to_be_visible()
        accessible(page)
        pinned = pin(gateway, "lines")
        expect(page.locator(".file tr")).to_have_count(2)
        Path(pinned.folder, "SKILL.md").chmod(0o644)
        expect(page.get_by_role("alert")).to_contain_text("SKILL.md has the mode 644")
        expect(page.locator(".queue .badge")).to_have_text("Blocked")
        page.goto("about:blank")


@pytest.mark.slow
def test_a_run_reads_well_in_the_inbox_and_in_the_activity(tmp_path_factory, visit):
    toml = COUNT.replace('["count.sh"]', '["count.sh", "second.sh"]') + "destructive = true\n"
    with serving(tmp_path_factory) as gateway:
        pin(gateway, "lines", toml, {"second.sh": "#!/bin/sh\nexit 3\n"})
        (gateway.project / "notes.txt").write_text("one\n")
        run = ["skill", "run", "--agent", "bot", "lines/count", "--set", "FILE=notes.txt"]
        gateway.project.interlock(*run, status=75)
        page = visit(gateway, "#/inbox")
        expect(page.locator(".title h2")).to_have_text("bot wants to run the pathway lines/count")
        expect(page.locator(".passage")).to_contain_text('"FILE": "notes.txt"')
        accessible(page)
        page.get_by_role("link", name="lines/count", exact=True).click()
        expect(page.locator(".skill h2")).to_have_text("lines")
        expect(page.locator(".skill .notice")).to_have_count(0)

        gateway.project.interlock("approve", gateway.project.json("pending")[0]["id"])
        assert gateway.project.interlock(*run, status=None).status not in (0, 75)
        page.goto(f"{gateway.origin}/#/activity")
        page.locator(".timeline a", has_text="Failed").click()
        expect(page.locator(".ran li")).to_have_text(["Passed count.sh", "Exit status 3 second.sh"])
        accessible(page)
        pin(gateway, "lines")
        page.get_by_role("link", name="lines/count", exact=True).click()
        expect(page.locator(".skill .notice")).to_contain_text("not the version of that run")
        page.goto("about:blank")
