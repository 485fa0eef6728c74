"""The signatures that an envelope carries, so that one yes can serve the gateway and the node."""

from typing import Any

import msgspec
from msgspec.structs import replace

from interlock.fleet.questions.messages import Carried
from interlock.gate import keys
from interlock.gate.approvals.motion import motion_of
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.rules.policies import policy_for
from interlock.model.evidence import Evidence

_MOST = 32


def carried(home: Home, place: Place, run: str) -> tuple[dict[str, Any], ...]:
    """For `Envelope.approvals`: the signed votes behind the approval that this run has used."""
    if not (id := home.ledger.of_action(run)[0].fields.get("approval")):
        return ()
    records = home.ledger.of_action(id)
    mark = next((each.details or {} for each in records if each.kind == "approval"), {}).get("fingerprint")
    motion = motion_of(story(home, replace(home.find(id), fingerprint=mark)), policy_for(home, place))
    signed = [
        msgspec.convert(each.fields["evidence"], Evidence)
        for each in records
        if each.fields.get("subject") == motion.salted and "evidence" in each.fields
    ]
    usable = [each for each in signed if keys.is_usable(home.store, each.key)]
    return tuple(msgspec.to_builtins(Carried(each, motion.opening)) for each in usable[-_MOST:])
