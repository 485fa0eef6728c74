"""`interlock autonomy`."""

import click

from interlock.cli.lazy import LazyGroup

_MODULES: dict[str, str] = {"assess": "assess", "suggest": "suggest"}
_MODULES |= dict.fromkeys(("promote", "list", "show", "revoke", "verify"), "certificates")


@click.group(cls=LazyGroup, modules={name: f"autonomy.{module}" for name, module in _MODULES.items()})
def autonomy() -> None:
    """Let an agent pass an ask rule without a person, once it has earned that."""
