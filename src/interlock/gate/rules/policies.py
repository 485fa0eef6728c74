"""Reads the policy that is in force in a workspace."""

import gc
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Literal

import interlock
from interlock import policy
from interlock.effects.predict import Context, Prediction, predict
from interlock.effects.programs.table import Program
from interlock.effects.shell.elsewhere import OtherFiles
from interlock.gate import actions, seams
from interlock.gate.home import Home
from interlock.gate.place import Place, rooted
from interlock.gate.records import operator_action, record_operator_action
from interlock.gate.rules.passed import passed_examples
from interlock.model.action import Action
from interlock.model.effect import UNKNOWN_TEXT, Effect
from interlock.model.errors import PolicyError
from interlock.model.settings import StageSettings
from interlock.policy import Policy, Source
from interlock.policy.source import MAX_BYTES
from interlock.sandbox.machine import RealFiles, RealRepositories
from interlock.store import Transaction

PROJECT_FILE = "interlock.toml"
_INSTALLATION = (
    os.path.dirname(os.path.realpath(interlock.__file__)),
    f"{os.path.realpath(sys.prefix)}/bin/interlock",
)
_CLOCK_TICK_NS = 20_000_000
_NOTHING_KNOWN = (False, False, None)
_MOST_LOADED, _MOST_LOADED_RULES = 16, 50_000
_RULE_KILOBYTES = 6
_OBJECTS_BETWEEN_COLLECTIONS = 99_999
_loaded: list[tuple[object, Policy]] = []
"""The newest first."""


def context_at(
    place: Place, cwd: str, *, staged: bool = False, settings: StageSettings | None = None
) -> Context:
    return Context(
        cwd,
        place.workspace,
        place.user_home,
        place.environment,
        RealFiles(),
        programs=_programs(f"{place.state}/programs"),
        repositories=RealRepositories(place.workspace, place.state),
        staged=staged,
        guarded=(place.state, *_INSTALLATION),
        settings=settings or StageSettings(),
    )


def unseen_variables(text: str) -> dict[str, str]:
    """For a command of another machine. Taken as unset, they would let `rm -rf "$TARGET"` pass."""
    return dict.fromkeys(set(re.findall(r"\$[{!#]*(\w+)", text)) - {"IFS", "PWD"}, UNKNOWN_TEXT)


def _programs(folder: str) -> Mapping[str, Program]:
    if not os.path.isdir(folder):
        return {}
    from interlock.gate.rules.programs import load_programs

    names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".toml") and name[0] != ".")
    return load_programs(tuple(filter(None, (_read(f"{folder}/{name}") for name in names))))


def predict_at(
    place: Place, action: Action, *, staged: bool = False, settings: StageSettings | None = None
) -> Prediction:
    if sys.platform == "win32":
        # The text may be meant for PowerShell, so reading it as bash is good only for stopping it.
        cwd, workspace, home = map(rooted, (action.cwd, place.workspace, place.user_home))
        read = predict(action, Context(cwd, workspace, home, {"HOME": home}, OtherFiles(cwd)))
        unknown = Effect("unknown", target="a command on Windows", reversible=False)
        return Prediction((*read.effects, unknown), read.named, read.mentioned)
    return predict(action, context_at(place, action.cwd, staged=staged, settings=settings))


def _read(path: str) -> Source | None:
    if not os.path.lexists(path):
        return None
    try:
        if not os.path.isfile(path):
            raise PolicyError(f"{path} is not a file, or is a link to none", hint="Replace or remove it.")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)  # One byte too many is refused when it is parsed.
    except OSError as error:
        raise PolicyError(f"cannot read {path}: {error.strerror}", hint="Check its permissions.") from error
    return Source(path, data)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Nearly all that loading makes is kept, so searching it for garbage again and again is wasted."""
    usual = gc.get_threshold()[0]
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if usual != _OBJECTS_BETWEEN_COLLECTIONS:  # or another thread has raised it, and will put it back
            gc.set_threshold(usual)


def _load(
    home: Home, place: Place, project: Source | None, *, trusted: bool, user: Source | None = None
) -> Policy:
    def example(script: str) -> Sequence[Effect]:
        action = Action(agent="", workspace=place.workspace, cwd=place.workspace, script=script)
        return predict_at(place, action).effects

    # The files are read for every action, so a change applies at once. Only their parsing is spared.
    user = user or _read(f"{home.path}/policy.toml")
    key = (place.workspace, place.user_home, trusted, project, user)
    for known, loaded in _loaded:
        if known == key:  # Comparing a long file is ten times quicker than hashing it.
            return loaded
    with _collecting_seldom(), passed_examples(home.path) as passed:
        loaded = policy.load(
            user,
            project,
            trusted=trusted,
            workspace=rooted(place.workspace),
            home=rooted(place.user_home),
            predict=example,
            passed=passed,
        )
    newest = [(key, loaded), *_loaded][:_MOST_LOADED]
    totals = accumulate(len(each.rules) for _, each in newest)
    _loaded[:] = newest[: max(1, sum(total <= _MOST_LOADED_RULES for total in totals))]
    return loaded


def loaded_kilobytes() -> int:
    """About how much memory this process's policies take, which a new process would need again."""
    return _RULE_KILOBYTES * sum(len(each.rules) for _, each in _loaded)


def policy_for(home: Home, place: Place, candidate: str | None = None) -> Policy:
    """With the file `candidate`, the policy as it would be with that in place of the user's."""
    loaded = read_policy(home, place, None if candidate is None else _read(candidate))
    if candidate is None:
        if home.store.is_shared:  # after loading, so that a typo stops only this home
            from interlock.gate.rules.shared_policy import keep_in_step

            keep_in_step(home)
        if source := seams.grants(home, loaded):
            source.notice(home, place, loaded)
    return loaded


def read_policy(home: Home, place: Place, user: Source | None = None) -> Policy:
    """As the files have it, or with `user` in place of the user's. Only `policy_for` puts it in force."""
    project = _read(os.path.join(place.workspace, PROJECT_FILE))
    query = "SELECT 1 FROM trusted WHERE workspace = ? AND digest = ?"
    trusted = project is not None and home.store.query(
        query, (actions.key(place.workspace), _digest(project))
    )
    return _load(home, place, project, trusted=bool(trusted), user=user)


class Current:
    """The home and the policy of one place, for a process that decides very often."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._home = Home.of(place)
        self._user = os.fsencode(f"{place.state}/policy.toml")
        self._project = os.fsencode(f"{place.workspace}/{PROJECT_FILE}")

    def get(self) -> tuple[Home, Policy]:
        known = self._home.switches.known()
        current: tuple[Home, Policy] | None
        user, project, current = known.get(self, _NOTHING_KNOWN)
        # `access` first, which is much quicker than a `stat` that raises.
        user_now = (user or os.access(self._user, os.F_OK)) and _version(self._user)
        project_now = (project or os.access(self._project, os.F_OK)) and _version(self._project)
        if current is None or user_now != user or project_now != project:
            settled = time.time_ns() - _CLOCK_TICK_NS
            home = self._home = Home.of(self._place)
            current = home, policy_for(home, self._place)
            # A file that has only just changed could change again without its times showing it.
            if all(not version or max(version[:2]) < settled for version in (user_now, project_now)):
                known[self] = user_now, project_now, current
        return current


def _version(path: bytes) -> tuple[int, int, int] | Literal[False]:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return status.st_ctime_ns, status.st_mtime_ns, status.st_ino


def _digest(source: Source) -> str:
    return hashlib.sha256(source.data).hexdigest()


def trust(home: Home, place: Place) -> Sequence[str]:
    """Let the project's file, exactly as it is now, loosen the policy. Says what that lets in."""
    path = os.path.join(place.workspace, PROJECT_FILE)
    project = _read(path)
    if project is None:
        raise PolicyError(f"there is no {path} to trust", hint="Run this in the project that has the file.")
    _load(home, place, project, trusted=True)
    gained = _load(home, place, project, trusted=False).ignored
    _set_trust(home, place, "trust", _digest(project))
    return gained


def distrust(home: Home, place: Place) -> None:
    _set_trust(home, place, "distrust", "")


def _set_trust(home: Home, place: Place, name: str, digest: str) -> None:
    def store(tx: Transaction) -> None:
        tx.execute(
            """INSERT INTO trusted VALUES (?, ?)
            ON CONFLICT (workspace) DO UPDATE SET digest = excluded.digest""",
            (actions.key(place.workspace), digest),
        )

    record_operator_action(home, operator_action(place, f"policy {name}", digest=digest), also=store)
