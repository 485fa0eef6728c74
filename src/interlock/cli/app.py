"""The command group. Each command's module is imported only when it is needed."""

import gc
import os
import sys
from typing import Any

import click

from interlock.cli.lazy import LazyGroup
from interlock.cli.terminal import complain
from interlock.model.errors import InterlockError
from interlock.store import close_all

_EVERYDAY = "Everyday"
_COMMANDS = {
    _EVERYDAY: {
        "run": "run",
        "pending": "review",
        "review": "inbox",
        "ui": "ui",
        "show": "history",
        "approve": "review",
        "reject": "review",
        "undo": "review",
        "log": "history",
        "check": "check",
        "ask": "ask",
        "install": "hosts",
        "doctor": "upkeep",
    },
    "Servers": dict.fromkeys(("ps", "stop", "output"), "servers"),
    "Control": {
        "halt": "upkeep",
        "resume": "upkeep",
        "policy": "policy",
        "network": "review",
        "secret": "secrets",
        "ledger": "ledger",
    },
    "Own agents": {"serve": "serve", "mcp": "mcp", "agent": "agents", "task": "tasks"},
    "Skills": {"skill": "skills", "money": "money"},
    "Fleet": {"node": "nodes"},
    "Approvers": {"key": "keys", "notify": "notify", "panel": "panel", "autonomy": "autonomy"},
    "Upkeep": {
        **dict.fromkeys(("uninstall", "hook", "shell"), "hosts"),
        "database": "database",
        "conformance": "conformance",
        "gc": "upkeep",
        "recover": "upkeep",
        "daemon": "daemon",
        "completion": "upkeep",
    },
}
_FOR_HOSTS = ("hook", "shell")
_MODULES = {name: module for section in _COMMANDS.values() for name, module in section.items()}


class _App(LazyGroup):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        everyday = ((name, self.get_command(ctx, name)) for name in _COMMANDS[_EVERYDAY])
        with formatter.section(_EVERYDAY):
            formatter.write_dl(
                [(name.ljust(10), each.get_short_help_str(64)) for name, each in everyday if each]
            )
        with formatter.section("More (see `interlock COMMAND --help`)"):
            formatter.write_dl(
                [
                    (title, ", ".join(name for name in names if name not in _FOR_HOSTS))
                    for title, names in _COMMANDS.items()
                    if title != _EVERYDAY
                ]
            )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has seen enough, as with `interlock log | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InterlockError, OSError) as error:
            complain(error)
            ctx.exit(1)


@click.group(cls=_App, modules=_MODULES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="interlock")
def app() -> None:
    """Run an agent's commands on a stage, judge the changes, land them with undo.

    \b
      interlock run -- pytest -q    runs as usual, and its changes land
      interlock undo                takes back the last thing that landed
    """


def carry_out(words: list[str]) -> int:
    """Run one command line to its exit status. Nothing that goes wrong leaves this function."""
    try:
        app(words, prog_name="interlock")
    except SystemExit as exit:
        return exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    return 1


def prepare_to_exit() -> None:
    """Python's last search for garbage takes a seventh of a command's time, only to close the stores."""
    close_all()
    gc.freeze()
