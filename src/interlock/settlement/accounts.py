"""Names of accounts. Each is `KIND:NAME`, and no name can reach into another kind."""

from collections.abc import Container
from urllib.parse import quote, unquote

AGENT, VENDOR = "agent", "vendor"
_UNLIMITED = ("outside:", "exchange:")
_PARTIES = (f"{AGENT}:", f"{VENDOR}:")


def account(kind: str, name: str) -> str:
    """`kind` is the caller's own word, such as `escrow`. `name` may be any text."""
    return f"{kind}:{quote(name, safe='@', errors='surrogatepass')}"


def agent(name: str) -> str:
    """What an agent pays from."""
    return account(AGENT, name)


def vendor(name: str) -> str:
    """What a vendor or an author is paid into. An agent of the same name cannot spend it."""
    return account(VENDOR, name)


TAX = account("platform", "tax")
DEPOSITS = account("outside", "deposits")
"""The other side of what the operator deposits and withdraws."""
DEBTS = "outside:owed:"


def debt_of(account: str) -> str:
    """Below zero by what a rail took back after the account had spent it."""
    return DEBTS + account


def kind_of(account: str) -> str:
    return account.partition(":")[0]


def name_of(account: str) -> str:
    return unquote(account.partition(":")[2], errors="surrogatepass")


def is_party(account: str) -> bool:
    return account.startswith(_PARTIES)


def may_be_negative(account: str) -> bool:
    """`outside:` is where money enters and leaves, and `exchange:` is where it changes its unit."""
    return account.startswith(_UNLIMITED)


def short(account: str, existing: Container[str]) -> str:
    """As people see and type it. Where an agent and a vendor share a name, the bare one is the agent's."""
    kind, _, name = account.partition(":")
    if kind == AGENT:
        return name if account in existing or f"{VENDOR}:{name}" not in existing else account
    return name if kind == VENDOR and account in existing and f"{AGENT}:{name}" not in existing else account


def resolve(typed: str, existing: Container[str]) -> str:
    """The reverse of `short`. A bare name that is new is an agent's."""
    kind, colon, name = typed.partition(":")
    if colon and typed in existing:
        return typed
    if colon and kind in (AGENT, VENDOR):
        return account(kind, unquote(name))
    name = unquote(typed)
    return vendor(name) if vendor(name) in existing and agent(name) not in existing else agent(name)
