"""Decides on actions that the caller carries out itself, with no stage."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from interlock import client
from interlock.effects.predict import Prediction, predict_touches
from interlock.gate.admit import Admission, answer_of, preview
from interlock.gate.approvals import review_panel
from interlock.gate.approvals.lifting import lift
from interlock.gate.calls import saved
from interlock.gate.calls.conclude import call_key, catch_up
from interlock.gate.calls.conclude import conclude as conclude
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import digest, new_action
from interlock.gate.rules.policies import context_at, policy_for, predict_at
from interlock.gate.stages.landing import recover
from interlock.model.action import Action
from interlock.model.decision import Answer, Decision
from interlock.model.effect import Effect
from interlock.model.errors import StageError
from interlock.policy import Policy
from interlock.store.database import is_database_file

_PANEL_SECONDS = client.HOOK_SECONDS - 2
"""So that the hook can still say what to approve, before it must give up."""


class Touches(Struct, frozen=True):
    """All that one of a host's own tools does. Paths are absolute, or relative to the current folder."""

    reads: Sequence[str] = ()
    lists: Sequence[str] = ()
    """Folders of which only the names are shown."""
    writes: Mapping[str, bytes | None] = {}
    """With the content that each file is expected to get, where that is known."""
    deletes: Sequence[str] = ()
    hosts: Sequence[str] = ()


def check(
    home: Home, place: Place, policy: Policy, action: Action, *, is_advice: bool = False
) -> tuple[Decision, Sequence[Effect]]:
    """Decide as `propose` would, and record nothing. Advice also goes by certificates for staged runs."""
    effects = _predict(place, policy, action, None).effects
    decision = preview(home, policy, action, effects)
    if is_advice and decision.verdict == "ask":
        decision = lift(home, policy, action, effects, decision, is_advice=True)
    return decision, effects


def _predict(place: Place, policy: Policy, action: Action, touches: Touches | None) -> Prediction:
    if action.script is not None or action.tool is None:
        return predict_at(place, action, settings=policy.settings.stage)
    if touches is None:
        return Prediction(policy.predict_call(action), frozenset(), frozenset())
    described = policy.describe(action) or ()
    if touches == Touches():
        call = Effect("tool.call", traits=frozenset({"builtin"}), tool=action.tool, reversible=True)
        return Prediction(described or (call,), frozenset(), frozenset())
    found = predict_touches(
        context_at(place, action.cwd, settings=policy.settings.stage),
        action.tool,
        reads=touches.reads,
        lists=touches.lists,
        writes=touches.writes,
        deletes=touches.deletes,
        hosts=touches.hosts,
    )
    return replace(found, effects=(*found.effects, *(each for each in described if each.kind != "tool.call")))


def propose(
    home: Home,
    place: Place,
    agent: str,
    *,
    script: str | None = None,
    tool: str | None = None,
    args: dict[str, Any] | None = None,
    server: str | None = None,
    task: str | None = None,
    touches: Touches | None = None,
    call: str = "",
) -> Answer:
    """Decide on a script or a tool call, and record it.

    Without `touches`, the tool is one that Interlock knows nothing of. `call` is the key by which
    `conclude` will find the action.
    """
    if stuck := recover(home).get(place.workspace):
        raise stuck
    policy = policy_for(home, place)

    def attempt() -> Answer:
        action = new_action(place, agent, script=script, tool=tool, args=args, server=server, task=task)
        return _record(home, place, policy, action, touches, call)

    def consult(answer: Answer) -> bool:
        return review_panel.consult(home, place, policy, answer.id, answer.matches, _PANEL_SECONDS)

    return review_panel.heard(attempt, consult)


def _record(
    home: Home, place: Place, policy: Policy, action: Action, touches: Touches | None, call: str
) -> Answer:
    id, prediction = digest(action), _predict(place, policy, action, touches)
    kept = None
    if touches is not None and (touches.writes or touches.deletes):
        kept = _save(home, place, id, touches)
    columns: dict[str, Any] = (
        {"call": call_key(action.agent, call or id), "kept": kept} if call or kept is not None else {}
    )
    admission = Admission(
        home, policy, id, action, prediction.effects, prediction.mentioned, "allowed", columns=columns
    )
    answer = answer_of(*admission.record())
    if answer.verdict == "deny":
        home.stage(id).discard()
    return answer


def _save(home: Home, place: Place, id: str, touches: Touches) -> int:
    def entry(path: str) -> str:
        folder, name = os.path.split(os.path.join(place.cwd, path))
        return os.path.normpath(os.path.join(os.path.realpath(folder), name))

    writes = {os.path.realpath(entry(path)): content for path, content in touches.writes.items()}
    deletes = [entry(path) for path in touches.deletes]
    writes = {path: content for path, content in writes.items() if not is_database_file(path)}
    deletes = [path for path in deletes if not is_database_file(path)]
    catch_up(home, place.workspace, superseded={*writes, *deletes})
    stage = home.stage(id)
    try:
        return saved.save(stage, place.workspace, writes, deletes)
    except OSError as error:
        stage.discard()
        raise StageError(
            f"cannot keep a copy for undo: {error}", hint=f"Check the file, and that {home.path} has room."
        ) from error
