"""Runs the blocks of the reference pages. One that is neither run nor in `NOT_RUN` fails its page's test."""

import importlib

import pytest
from manual.pages import FOLLOWED, PAGES, ROOT, blocks, name_of
from manual.reader import Reader, is_alike, is_shown
from manual.scenes import NOT_RUN, SCENES

pytestmark = pytest.mark.slow

for subject in ("agents", "fleet", "ledger", "skills", "work"):
    importlib.import_module(f"manual.scenes_{subject}")

REFERENCE = [page for page in PAGES if page not in FOLLOWED and any(blocks(page))]


def follow(page, name, project):
    with Reader(page, project.env, project.path, project.root, NOT_RUN.get(name, ())) as reader:
        if name in SCENES:
            SCENES[name](reader, project)
    # Any other TOML is a policy, which must load, and whose examples must hold.
    for block in [each for each in reader.unread if each.language == "toml"]:
        project.policy(block.text)
        project.interlock("policy", "test")
        reader.unread.remove(block)
    assert not reader.left, "Run these in the page's scene, or give a reason in NOT_RUN."


@pytest.mark.parametrize("page", REFERENCE, ids=name_of)
def test_a_page_does_what_it_says(page, folder):
    follow(page, name_of(page), folder)


def test_each_scene_and_each_exception_is_still_needed():
    assert set(SCENES) <= set(map(name_of, REFERENCE))
    for name, parts in NOT_RUN.items():
        assert all(any(part in block.text for block in blocks(ROOT / name)) for part in parts), name


@pytest.mark.parametrize(
    ("name", "block", "fault"),
    [
        ("new.md", "sh\ninterlock log", "NOT_RUN"),
        ("new.md", "python\nprint()", "NOT_RUN"),
        ("new.md", "json\n{}", "NOT_RUN"),
        ("new.md", "\nsome output", "NOT_RUN"),
        ("new.md", "toml\n[[rules]]", "unknown key"),
        ("followed.md", "sh\ninterlock undo", "interlock undo"),
        ("followed.md", "sh\ninterlock undo | cat", "interlock undo"),
        ("followed.md", "sh\ntrue  # exit 75", "true"),
        ("followed.md", "console\n$ echo a\nb", "echo a"),
        ("followed.md", "sh\necho https://example.com", "would leave"),
    ],
)
def test_a_block_that_is_wrong_or_not_run_is_noticed(name, block, fault, folder, monkeypatch):
    monkeypatch.setitem(SCENES, "followed.md", lambda reader, _: reader.follow())
    (page := folder / name).write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError, match=fault):
        follow(page, name, folder)


def test_output_that_differs_is_noticed():
    assert is_shown("held 9f2c41d07be3 … now", "held  0123456789ab and waits now")
    assert not is_shown("held 9f2c41d07be3", "asked 0123456789ab")
    assert not is_alike({"id": "…"}, {"id": "9f2c", "more": 1})
    assert not is_alike({"rules": ["…"]}, {"rules": [1]})
