import os
from pathlib import Path

from interlock.gate.home import Home

PASSPHRASE = "four words make this"


def holding(top, word):
    """Every file below `top` with the word in its name or among its bytes."""
    found = []
    for folder, folders, names in os.walk(top):
        found += [f"{folder}/{name}" for name in (*folders, *names) if word in name]
        for path in (Path(folder, name) for name in names):
            if path.is_file() and word.encode() in path.read_bytes():
                found.append(str(path))
    return found


def back_up(project, name="backup"):
    Home(str(project.state)).ledger.append("step", "", {})  # an empty ledger is not backed up
    (project.root / "passphrase").write_text(f"{PASSPHRASE}\n")
    project.interlock(
        "ledger", "backup", project.root / name, "--passphrase-file", project.root / "passphrase"
    )
    return project.root / name


def restore(project, *flags, name="backup", **options):
    words = ("ledger", "restore", project.root / name, "--passphrase-file", project.root / "passphrase")
    return project.interlock(*words, *flags, **options)


def run_on(fleet, script):
    (token := fleet.root / "token").write_text(fleet.gateway.token())
    words = ("--on", "web-1", "--url", fleet.gateway.url, "--token-file", token, "-c", script)
    return fleet.gateway.project.interlock("run", *words, status=None)
