"""What a node checks before its policy has a say."""

import glob
import hashlib
import os
import stat
from collections.abc import Mapping

from msgspec.structs import replace

from interlock.effects.predict import predict_touches
from interlock.fleet.envelope import (
    ABSENT,
    ORDER_MS,
    ORDER_NAMESPACE,
    SKEW_MS,
    Envelope,
    EnvelopeError,
    Order,
    check_fresh,
)
from interlock.fleet.node import register, trust
from interlock.formats import sshsig
from interlock.gate.admit import preview
from interlock.gate.home import Home
from interlock.gate.place import Place, real_path
from interlock.gate.records import new_action
from interlock.gate.rules.policies import context_at, predict_at
from interlock.gate.running.request import Request
from interlock.model.action import RELAYED
from interlock.model.change import is_within
from interlock.model.errors import InterlockError
from interlock.policy import Policy
from interlock.policy.matching import name_fits

_LEAST_FREE_BYTES = 128 << 20


def check(home: Home, name: str, envelope: Envelope) -> str:
    """Of an envelope that the gateway has signed. Returns the name under which the policy judges it."""
    order, store = envelope.order, register.tables(home)
    if order.node != name:
        raise EnvelopeError("wrong-node", f"the envelope is for {order.node}, and this is {name}")
    if register.select(store, "nonce = ? OR run = ?", order.nonce, envelope.run):
        raise replayed()
    check_fresh(envelope, register.now(store, envelope))
    # A signer's clock may have been ahead. A lying gateway could give an unsigned order anew anyway.
    made = min(envelope.issued, order.expires - ORDER_MS) - SKEW_MS * bool(envelope.signature)
    if made <= register.mark(store, "restored") > 0:
        raise EnvelopeError(
            "replay",
            "the order may be older than the node's restoring from a backup, and may have run",
            hint="Give a new one. Signed orders are taken again five minutes after the restoring.",
        )
    agent = _agent(home, envelope)
    room = os.statvfs(home.path)
    if room.f_bavail * room.f_frsize < _LEAST_FREE_BYTES:
        raise EnvelopeError(
            "busy",
            f"the node has under {_LEAST_FREE_BYTES >> 20} MiB of disk left",
            hint="Its operator can free some, with `interlock gc` for one.",
        )
    return agent


def replayed() -> EnvelopeError:
    return EnvelopeError("replay", "this order has been taken before", hint="Nothing has run again.")


def _agent(home: Home, envelope: Envelope) -> str:
    """Only its own signature gives an agent the rights that the node's policy has for its name."""
    order = envelope.order
    keys = trust.agent_keys(home, order.agent) if envelope.signature else []
    if not (keys or trust.requires_signatures(home)):
        return RELAYED + order.agent
    hint = (
        "Sign with `run --sign-with KEY`. The node's operator lists agents' keys with `interlock node trust`."
    )
    try:
        if envelope.signature is None:
            raise ValueError("the order has none")
        signature = sshsig.unarmour(envelope.signature)
        if (key := sshsig.signer_of(signature)) not in keys:
            raise ValueError(f"the node does not know this key as one of {order.agent}")
        sshsig.verify(key, signature, order.signed_bytes(), ORDER_NAMESPACE)
        if order.streams:
            raise ValueError("it cannot cover input that is yet to come")
    except ValueError as error:
        raise EnvelopeError(
            "agent-signature", f"this node needs the agent's own signature: {error}", hint=hint
        ) from error
    return order.agent


def check_name_is_no_way_round(policy: Policy, agent: str) -> None:
    """An unsigned order could be anyone's, so it must come under every limit that names an agent.

    A limit that mentions `gateway:` is exempt: its author takes the gateway's word for names.
    """
    rules = [rule for rule in policy.rules if rule.verdict != "allow"]
    limits = [(each.id, each.agent) for each in rules] + [(each.id, each.agent) for each in policy.profiles]
    for id, names in limits:
        if names is None or any(each.text.startswith(RELAYED) for each in (*names.include, *names.exclude)):
            continue
        if not (name_fits(names, agent) or name_fits(names, agent.removeprefix(RELAYED))):
            name = names.include[0].text
            raise EnvelopeError(
                "agent-signature",
                f"{id} in the node's policy limits an agent by name, and nothing proves whose order this is",
                hint=f"Sign it with `run --sign-with KEY`, or have the node's operator add "
                f'"{RELAYED}{name}" to the `agent` of {id}, which takes the gateway\'s word for names.',
            )


def place_for(order: Order, place: Place) -> Place:
    cwd = _inside(place, order.cwd)
    if not os.path.isdir(cwd):
        raise EnvelopeError("outside-workspace", f"the node's workspace has no folder {order.cwd}")
    return replace(place, cwd=cwd, environment={**place.environment, "PWD": cwd})


def files_named(order: Order, place: Place) -> list[str]:
    """Those that its text or its inputs may name. Whether it can run at all is for its worker to say."""
    try:
        place = place_for(order, place)
        if order.pathway:
            return [os.path.join(place.cwd, each) for each in order.pathway.inputs.values()]
        prediction = predict_at(
            place, new_action(place, "", script=order.script, argv=order.argv), staged=True
        )
    except InterlockError:
        return []
    return sorted(prediction.mentioned.union(each.path for each in prediction.effects if each.path))


def _inside(place: Place, path: str) -> str:
    if not is_within(real := real_path(os.path.join(place.workspace, path)), place.workspace):
        raise EnvelopeError(
            "outside-workspace",
            f"{path} is not in the node's workspace",
            hint="Give a path that starts there.",
        )
    return real


def check_state(request: Request, expects: Mapping[str, str]) -> None:
    place = request.place
    paths = {name: _inside(place, name) for name in expects}
    if not _may_read(request, list(paths.values())):
        raise EnvelopeError(
            "stale-state",
            "the order expects the content of a file that the agent may not read",
            hint="Leave that file out.",
        )
    if stale := [name for name, path in paths.items() if _state_of(path) != expects[name].lower()]:
        raise EnvelopeError(
            "stale-state",
            f"the node's files are not as the order expects: {', '.join(stale[:10])}",
            hint="Look at them again, then give a new order.",
        )


def _may_read(request: Request, paths: list[str]) -> bool:
    """Whether a digest fits is an answer about the content, with which one could guess a secret."""
    place = request.place
    hidden = [place.state]
    for pattern in request.policy.settings.sandbox.hide:
        pattern = glob.escape(place.user_home) + pattern[1:] if pattern.startswith("~") else pattern
        found = glob.glob(pattern, root_dir=place.workspace, recursive=True, include_hidden=True)
        hidden += (real_path(os.path.join(place.workspace, each)) for each in found)
    if any(is_within(path, each) for path in paths for each in hidden):
        return False
    reads = predict_touches(context_at(place, place.workspace), "expects", reads=paths).effects
    reads = tuple(each for each in reads if each.path)
    return preview(request.home, request.policy, request.action, reads).verdict == "allow"


def _state_of(path: str) -> str | None:
    """None for what is no readable file, such as a pipe that would never end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return None
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    finally:
        os.close(descriptor)
