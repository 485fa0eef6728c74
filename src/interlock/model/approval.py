"""What an ask rule demands of those who answer it."""

from typing import Literal

from msgspec import Struct

Proof = Literal["passkey", "signature"]
OPERATOR = "operator"
"""Names, among a rule's approvers, whoever runs Interlock on its own machine."""


class Demand(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`quorum` of the `approvers`, or any one approver if none is named."""

    approvers: tuple[str, ...] = ()
    quorum: int = 1
    passkey: bool = False
    signature: bool = False
    """By a signing key or a passkey."""


def member_name(panel: str, member: str) -> str:
    """Under which a model votes. No person can be registered with a colon."""
    return f"panel:{panel}:{member}"


def is_member(name: str) -> bool:
    """Whether a record's `by` is a panel's model, and so no person."""
    return name.startswith("panel:")
