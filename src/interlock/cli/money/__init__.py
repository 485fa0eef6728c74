"""`interlock money`."""

import os

import click

from interlock.cli.lazy import LazyGroup

_MODULES: dict[str, str] = {
    **dict.fromkeys(("deposit", "withdraw", "balances", "statement", "verify"), "books"),
    **dict.fromkeys(("dispute", "disputes", "vote"), "disputes"),
    "credit": "credit",
    "quote": "quote",
    **dict.fromkeys(("stripe", "reconcile"), "rails"),
    **dict.fromkeys(("index", "reputation"), "market"),
    **dict.fromkeys(("receipt", "verify-receipt"), "receipt"),
}


@click.group(cls=LazyGroup, modules={name: f"money.{module}" for name, module in _MODULES.items()})
@click.pass_context
def money(ctx: click.Context) -> None:
    """Fund agents, and see what priced skills have cost and earned."""
    from interlock.gate.home import Home
    from interlock.gate.place import Place

    # What checks the books must not write to them, and must work on a damaged home or with none.
    if ctx.invoked_subcommand not in ("verify", "verify-receipt") and os.access(
        (place := Place.here()).state, os.W_OK
    ):
        from interlock.settlement.sweep import sweep

        sweep(Home.of(place))
