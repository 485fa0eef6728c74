"""`interlock node`."""

import click

from interlock.cli.lazy import LazyGroup

_MODULES = {
    "invite": "roster",
    "join": "member",
    "start": "member",
    "list": "roster",
    "find": "find",
    "label": "roster",
    "revoke": "roster",
    "rotate": "roster",
    "place": "placement",
    "trust": "trust",
    "distrust": "trust",
    "output": "vault",
}


@click.group(cls=LazyGroup, modules={name: f"nodes.{module}" for name, module in _MODULES.items()})
def node() -> None:
    """Run work on other machines, each of which judges it again."""
