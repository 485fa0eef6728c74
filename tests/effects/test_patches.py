"""Patches, read as Codex 0.177 applies them. Nothing here is run."""

import shlex

import pytest
from effects.scratch_shell import Scratch

from interlock.effects.shell.patches import read_patch

EDIT = "@@\n-1\n+2"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    scratch = Scratch(tmp_path_factory.mktemp("patches"))
    (scratch.workspace / "link").symlink_to(scratch.home / "notes")
    return scratch


def whole(body):
    return f"*** Begin Patch\n{body}\n*** End Patch"


@pytest.mark.parametrize(
    ("body", "writes", "deletes"),
    [
        ("*** Add File: a\r\n+x\r", {"a": "x\n"}, []),
        ("*** Add File: a \x85\n+x\n  *** Delete File: b", {"a": "x\n"}, ["b"]),
        (f"*** Update File: a\n{EDIT}\n *** Delete File: b", {"a": None}, []),
        (f"*** Update File: a\n *** Move to: b\n{EDIT}", {"a": None}, []),
        (f"*** Update File: a\n*** End of File\n*** Move to: b \n{EDIT}", {"b": None}, ["a"]),
        (f"*** Update File: a\n*** Move to: a\n{EDIT}", {"a": None}, ["a"]),
        (f"*** Add File: a\n+1\n*** Update File: a\n*** Move to: b\n{EDIT}", {"a": None, "b": None}, ["a"]),
    ],
)
def test_what_a_patch_writes_and_deletes(body, writes, deletes):
    assert read_patch(whole(body), str) == (writes, deletes)


@pytest.mark.parametrize("path", [".e\tnv", ".e\rnv", "src/.\t./.env", " /../.env", "~/a", "a\x1f"])
def test_a_path_that_codex_reads_in_its_own_way_is_unknown(scratch, path):
    script = shlex.join(["apply_patch", whole(f"*** Add File: {path}\n+x")])
    assert any(line.startswith("unknown") for line in scratch.describe(script))


def test_dots_are_taken_out_before_a_link_is_followed(scratch):
    script = shlex.join(["apply_patch", whole("*** Add File: link/../new\n+x")])
    assert "file.create new named" in scratch.describe(script)


def test_text_known_only_at_run_time_could_hold_more_headers(scratch):
    script = "apply_patch <<E\n" + whole("*** Add File: new\n+$(mark)") + "\nE"
    assert any(line.startswith("unknown") for line in scratch.describe(script))
    assert not any(line.startswith("unknown") for line in scratch.describe(script.replace("<<E", "<<'E'")))
