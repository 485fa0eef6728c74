"""`interlock ledger`."""

import click

from interlock.cli.lazy import LazyGroup

_MODULES = {
    "verify": "ledger.verifying",
    **dict.fromkeys(("export", "mirror", "stamp"), "ledger.publishing"),
    "rotate": "ledger.rotation",
    **dict.fromkeys(("witnesses", "accept"), "ledger.watching"),
    **dict.fromkeys(("erase", "backup", "restore"), "ledger.keeping"),
}


@click.group(cls=LazyGroup, modules=_MODULES)
def ledger() -> None:
    """Verify, copy and look after the signed ledger."""
