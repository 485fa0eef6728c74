"""`interlock money`."""

import click

from interlock.cli.lazy import LazyGroup

_MODULES: dict[str, str] = {
    **dict.fromkeys(("deposit", "withdraw", "balances", "statement", "verify"), "books"),
    **dict.fromkeys(("dispute", "disputes", "vote"), "disputes"),
    "credit": "credit",
    **dict.fromkeys(("stripe", "reconcile"), "rails"),
}


@click.group(cls=LazyGroup, modules={name: f"money.{module}" for name, module in _MODULES.items()})
def money() -> None:
    """Fund agents, and see what priced skills have cost and earned."""
