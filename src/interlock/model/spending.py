"""What priced runs have cost and earned. Amounts are decimals, with credit and money added together."""

from typing import Generic, TypeVar

from msgspec import Struct

Line = TypeVar("Line")


class Top(Struct, Generic[Line], frozen=True):
    """The largest of each currency, and how many are left out."""

    lines: list[Line]
    more: int


class Spend(Struct, frozen=True):
    """Without what disputes gave back, and with the bonds that they forfeited."""

    name: str
    currency: str
    runs: int
    spent: str


class AgentSpend(Spend, frozen=True):
    balance: str


class Earning(Struct, frozen=True):
    """A holdback counts once it is released."""

    name: str
    currency: str
    earned: str
    balance: str


class Escrowed(Struct, frozen=True):
    action: str
    payer: str
    skill: str
    currency: str
    amount: str
    expires: int | None


class Total(Struct, frozen=True):
    currency: str
    runs: int
    spent: str
    escrow: str
    held_back: str | None
    """None for an agent."""


class Spending(Struct, frozen=True):
    """Spend and earnings leave out the ledger's newest `behind` records. Asking again takes in more."""

    behind: int = 0
    totals: list[Total] = []
    agents: Top[AgentSpend] = Top([], 0)
    skills: Top[Spend] = Top([], 0)
    earnings: Top[Earning] = Top([], 0)
    escrows: Top[Escrowed] = Top([], 0)
