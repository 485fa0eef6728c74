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

_EVERYDAY = {
    "run": "run",
    "pending": "answers",
    "show": "show",
    "approve": "answers",
    "reject": "answers",
    "undo": "undo",
    "log": "history",
    "review": "review",
    "ui": "ui",
    "check": "check",
    "install": "hosts",
    "doctor": "doctor",
}
"""The module of each command."""
_MORE = {
    "Control": {
        **dict.fromkeys(("halt", "resume"), "halt"),
        "policy": "policy",
        "network": "network",
        "secret": "secrets",
        "ledger": "ledger",
        **dict.fromkeys(("ps", "stop", "output"), "servers"),
    },
    "Agents": {
        "serve": "serve",
        "mcp": "mcp",
        "agent": "agents",
        "task": "tasks",
        "ask": "ask",
        "node": "nodes",
        "skill": "skills",
        "money": "money",
    },
    "Answers": {"key": "keys", "notify": "notify", "panel": "panel", "autonomy": "autonomy"},
    "Upkeep": {
        "uninstall": "hosts",
        "database": "database",
        "conformance": "conformance",
        **dict.fromkeys(("gc", "recover"), "upkeep"),
        "daemon": "daemon",
        "completion": "completion",
    },
}
_FOR_HOSTS = dict.fromkeys(("hook", "shell"), "hosts")
_FOR_PEOPLE = {name: module for section in (_EVERYDAY, *_MORE.values()) for name, module in section.items()}
_INSTEAD = {
    "init": "None is needed: `interlock doctor` checks this machine, and `interlock run` starts at once.",
    "status": "`interlock pending` lists what awaits you, and `interlock doctor` how things are set up.",
    "diff": "`interlock show ID` has an action's diff.",
    "deny": "`interlock reject ID` says no.",
    "verify": "Did you mean `interlock ledger verify`?",
    "version": "Did you mean `interlock --version`?",
}
"""Words that people bring from other tools, and whose spelling would suggest something unrelated."""


class _App(LazyGroup):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """All on one screen of 24 by 80, so the two options are in the line of usage."""
        everyday = ((name, self.get_command(ctx, name)) for name in _EVERYDAY)
        with formatter.section("Everyday"):
            formatter.write_dl([(name, each.get_short_help_str(67)) for name, each in everyday if each])
        with formatter.section("More (see `interlock COMMAND --help`)"):
            formatter.write_dl([(title, ", ".join(names)) for title, names in _MORE.items()])

    def unknown(self, ctx: click.Context, name: str) -> click.UsageError:
        if name in _INSTEAD:
            return click.UsageError(f"No such command {name!r}. {_INSTEAD[name]}", ctx)
        return click.NoSuchCommand(name, possibilities=_FOR_PEOPLE, ctx=ctx)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has seen enough, as with `interlock log | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InterlockError, OSError) as error:
            complain(error)
            ctx.exit(1)


@click.group(
    cls=_App,
    modules={**_FOR_PEOPLE, **_FOR_HOSTS, "help": "help"},
    options_metavar="[--version] [--help]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="interlock")
def app() -> None:
    """Run an agent's commands on a stage, judge the changes, land them with undo."""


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
