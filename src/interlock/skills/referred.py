"""A pathway's run that a gateway decides on. Each side works out the same outline from its own copy."""

from collections.abc import Collection

from msgspec.structs import replace

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.blind import veiled_host
from interlock.gate.remote.gateway import Gateway
from interlock.gate.remote.outline import Outline
from interlock.gate.remote.veil import ForPathway
from interlock.gate.remote.wire import Called
from interlock.gate.rules.policies import policy_for
from interlock.model.decision import Match
from interlock.model.effect import UNKNOWN_TEXT
from interlock.skills import library
from interlock.skills.inputs import is_required
from interlock.skills.library import Pinned
from interlock.skills.running.effects import DESTRUCTIVE, effects_of

_COMPARE = "`interlock skill catalogue` shows how the two libraries differ."


def referring(gateway: Gateway, pinned: Pinned, pathway: str, names: Collection[str]) -> Gateway:
    """For the client: the same gateway, which now hears none of the values."""
    called = Called(skill=pinned.name, pathway=pathway, hash=pinned.hash, inputs=tuple(names))
    return ForPathway(gateway, called, lambda workspace: _outline(workspace, pinned, called))


def outline_at(
    home: Home, place: Place, called: Called, *, on_node: bool = False, dry_run: bool = False
) -> Outline | Match:
    """For the gateway: the outline, or why it refuses the run."""
    try:
        pinned = library.find(home, called.skill)
        library.verify(pinned)
        library.check_signers(pinned, policy_for(home, place))
    except library.UnknownSkillError:
        return _unknown("no skill of this name")
    except (library.DriftError, library.SignerError) as error:
        rule = "skill-drift" if isinstance(error, library.DriftError) else "skill-signer"
        return Match(rule, "deny", f"On the gateway, {error}. Tell its operator.", ())
    if pinned.hash != called.hash:
        return _unknown(f"another version of {pinned.name}")
    pathway = pinned.skill.pathways.get(called.pathway)
    if pathway is None or not set(called.inputs) <= pathway.inputs.keys():
        return _unknown(f"no such pathway or input in {pinned.name}")
    if pathway.price:
        from interlock.skills.running.priced import refusal

        if match := refusal(f"{pinned.name}/{called.pathway}", dry_run=dry_run, far=not on_node):
            return match
    return _outline(place.workspace, pinned, called)


def _unknown(what: str) -> Match:
    return Match("skill-unknown", "deny", f"The gateway has {what}. {_COMPARE}", ())


def _outline(workspace: str, pinned: Pinned, called: Called) -> Outline:
    pathway = pinned.skill.pathways[called.pathway]
    # An input that always has a value counts, whether or not the client has named it.
    names = tuple(
        name
        for name, each in pathway.inputs.items()
        if name in called.inputs or is_required(each) or each.default is not None
    )
    values = dict.fromkeys(names, UNKNOWN_TEXT)
    effects = effects_of(workspace, f"{pinned.name}/{called.pathway}", pathway, values)
    return Outline(
        names,
        tuple(replace(each, host=each.host and veiled_host(each.host)) for each in effects),
        pathway.hosts,
        DESTRUCTIVE if pathway.destructive else None,
    )
