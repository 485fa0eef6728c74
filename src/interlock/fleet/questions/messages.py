"""Besides these, a gateway asks with a `NodeAnswer`, and a node with each new `Standing`."""

from msgspec import Struct

from interlock.fleet.envelope import Name
from interlock.gate.approvals.motion import Opening
from interlock.gate.inbox.picture import Picture
from interlock.gate.on_node.copies import Standing
from interlock.gate.remote.wire import Digest, Reason
from interlock.model.evidence import Evidence


class Look(Struct, frozen=True, forbid_unknown_fields=True):
    """From the gateway. The reply is a `Sight`, and the node reports each change from then on."""

    id: Digest


class Sight(Struct, frozen=True, forbid_unknown_fields=True):
    standing: Standing
    picture: Picture


class HostQuestion(Struct, frozen=True, forbid_unknown_fields=True):
    """From the node: its policy asks about a host that a run has tried. The reply is whether it is shown."""

    id: Digest
    run: Digest
    host: Name
    reasons: tuple[Reason, ...]


class Carried(Struct, frozen=True, forbid_unknown_fields=True):
    """In an envelope: a signed yes to the gateway's own question about the same order."""

    evidence: Evidence
    opening: Opening
