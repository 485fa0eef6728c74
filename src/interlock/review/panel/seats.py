"""The members' keys. Each home makes its own, when a member first needs one."""

import os

from msgspec import Struct

from interlock.formats.note import to_base64
from interlock.gate.home import Home
from interlock.gate.keys import ring
from interlock.gate.keys.files import SigningKey, generate
from interlock.ledger.evidence import Enrolment
from interlock.model.approval import member_name
from interlock.model.settings import Member, PanelSettings
from interlock.store.files import write_whole

_OWN = "panel"
"""Who has enrolled a key that was made here, and not trusted from elsewhere."""


class Seat(Struct, frozen=True):
    name: str
    member: Member
    key: ring.Key
    key_file: str


def sits_elsewhere(home: Home, panel: PanelSettings) -> bool:
    """On a node that trusts a gateway's members: their votes come in an envelope."""
    names = (member_name(panel.name, member.name) for member in panel.members)
    return any(key.enrolment.by != _OWN for name in names for key in ring.select(home, "owner = ?", name))


def seats_of(home: Home, panel: PanelSettings) -> list[Seat]:
    with home.locked("panel"):
        return [_seat(home, member_name(panel.name, member.name), member) for member in panel.members]


def _seat(home: Home, name: str, member: Member) -> Seat:
    path = f"{home.path}/panel/{name.replace(':', '+')}.key"
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_whole(path, generate()[0])
    enrolment = Enrolment(name, "signature", to_base64(SigningKey(path).blob), _OWN)
    known = ring.select(home, "id = ?", enrolment.id)
    return Seat(name, member, known[0] if known else ring.enrol(home, enrolment, "a panel's member"), path)
