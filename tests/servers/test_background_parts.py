"""Pace, watching past inotify's limit, and clearing up."""

import os

import pytest

from interlock.gate.background.pace import Pace
from interlock.sandbox.stage import watch


@pytest.mark.parametrize(("only_logs", "most"), [(True, 70), (False, 130)])
def test_an_hour_of_steady_writing_lands_rarely(only_logs, most):
    pace, landings = Pace(1.0), []
    for now in (1 + tick / 10 for tick in range(36_000)):
        pace.wrote(now)
        if now >= pace.due(only_logs=only_logs):
            pace.settled()
            pace.landed(now, only_logs=only_logs)
            landings.append(now)
    assert 50 < len(landings) < most
    pace.prompted()
    pace.settled()
    pace.wrote(now := landings[-1] + 1)
    assert pace.due(only_logs=False) < now + 0.5


@pytest.mark.parametrize("watches", [0, 2, 100])
def test_changes_are_found_however_few_watches_there_are(tmp_path, monkeypatch, watches):
    monkeypatch.setattr(watch, "_share_of_watches", lambda: watches)
    (deep := tmp_path / "a/b/c").mkdir(parents=True)
    for name in ("edited", "removed", "left"):
        (deep / name).write_text("old")
    watching = watch.Watch([str(tmp_path)])
    watching.events()
    (deep / "draft").write_text("new")
    (deep / "draft").rename(deep / "edited")
    (deep / "removed").unlink()
    (deep / "new").mkdir()
    events = watching.events(thorough=True)
    found = {name: events.get(f"{deep}/{name}") for name in ("edited", "removed", "new", "left")}
    assert found == {"edited": False, "removed": False, "new": True, "left": None}
    (deep / "new/file").touch()
    assert f"{deep}/new/file" in watching.events(thorough=True)
    os.close(*watching.descriptors)


@pytest.mark.parametrize("limit", ["--max-days", "--max-megabytes"])
def test_gc_trims_caches_logs_and_notes_unless_they_are_in_use(folder, limit):
    (folder.home / ".cache").mkdir()
    folder.lands("echo warm > ~/.cache/tool; (sleep 0.5; echo hello; sleep 600) &")
    try:
        (caches,) = (folder.state / "caches").iterdir()
        (notes := folder.state / "scratch" / caches.name).mkdir(parents=True)
        (notes / "note").write_text("1")
        folder.interlock("gc", limit, "0")
        assert folder.lands("sleep 0.5; cat ~/.cache/tool").out == "warm\n"
        assert folder.interlock("output").out == "hello\n"
    finally:
        folder.interlock("stop", "--all")
    folder.interlock("gc")
    assert (notes / "note").exists()
    folder.interlock("gc", limit, "0")
    assert [list((folder.state / kind).iterdir()) for kind in ("caches", "logs", "scratch")] == [[], [], []]
    assert folder.lands("ls ~/.cache; echo again > ~/.cache/tool; cat ~/.cache/tool").out == "again\n"
