"""`interlock run`."""

import json
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, NoReturn

import click
import msgspec
from click.core import ParameterSource
from msgspec.structs import replace

from interlock.cli.terminal import complain, say, visible
from interlock.formats.secrets import conceal
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_reached, describe_report, how_far
from interlock.gate.running import run as gate
from interlock.gate.running.whole_input import OwnInput
from interlock.gate.stages.ending import RunError
from interlock.model.errors import InterlockError
from interlock.model.report import UNSETTLED, Report

AWAITING_APPROVAL, DENIED, OWN_FAILURE = 75, 77, 125
_EXIT_CODES = {"held": AWAITING_APPROVAL, "asked": AWAITING_APPROVAL, "denied": DENIED, "failed": OWN_FAILURE}
_FOR_FOLLOWING = {"follow", "agent", "url", "token_file", "ca_file", "report_path", "patience"}
_ROUTING = ("on", "any_one", "parallel", "keep_going", "sign_with", "expects", "patience")


def _expected(ctx: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    expects: dict[str, str] = {}
    for word in words:
        path, _, state = word.rpartition("=")
        if not path or not re.fullmatch("[0-9a-f]{64}|absent", state := state.strip().lower()):
            raise click.BadParameter("write PATH=SHA256 or PATH=absent.")
        if expects.setdefault(path, state) != state:
            raise click.BadParameter(f"{path[:100]!r} is given two states.")
    return expects


_OPTIONS = (
    click.option(
        "--agent", default="local", envvar="INTERLOCK_AGENT", show_default=True, help="Who proposes it."
    ),
    click.option("--task", metavar="ID", help="Run under this task.  [default: $INTERLOCK_TASK]"),
    click.option("--user", metavar="NAME", help="The end user for whom the agent acts."),
    click.option("--url", metavar="URL", help="Have this gateway decide. Its token names the agent."),
    click.option("--token-file", type=click.Path(), help="The file with the token for --url."),
    click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url."),
    click.option(
        "--report", "report_path", type=click.Path(), help="Write the outcome to this file as JSON."
    ),
    click.option(
        "--wait", type=click.FloatRange(min=0), default=0, metavar="SECONDS", help="Wait for an approval."
    ),
    click.option("--dry-run", is_flag=True, help="Show what would change, and land nothing."),
    click.option("--on", multiple=True, metavar="NODES", help="Run on these nodes: names, labels or `all`."),
    click.option("--any", "any_one", is_flag=True, help="Run on just one of them that is able to."),
    click.option(
        "--parallel", type=click.IntRange(1, 256), default=4, metavar="N", help="Nodes at once.  [default: 4]"
    ),
    click.option("--keep-going", is_flag=True, help="Start the other nodes after one has failed."),
    click.option("--sign-with", type=click.Path(), metavar="KEY", help="Sign orders with the agent's key."),
    click.option(
        "--expect",
        "expects",
        multiple=True,
        callback=_expected,
        metavar="PATH=SHA256",
        help="Run only if the node's file is so, or `absent`.",
    ),
    click.option(
        "--patience",
        type=click.FloatRange(min=0),
        default=60,
        metavar="SECONDS",
        help="Wait for a lost node or gateway.  [default: 60]",
    ),
)


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those that `carry_out` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class CarryingCommand(click.Command):
    """One that runs others. Its misuse exits with 125, since any other status could be theirs."""

    def check_usage(self, ctx: click.Context) -> None:
        raise NotImplementedError

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            rest = super().parse_args(ctx, args)
            if not ctx.resilient_parsing:
                self.check_usage(ctx)
        except click.UsageError as error:
            error.exit_code = OWN_FAILURE  # type: ignore[misc]
            raise
        return rest


def _refuse(ctx: click.Context, names: set[str], why: str) -> None:
    for each in ctx.command.params:
        if (
            each.name in names
            and ctx.get_parameter_source(each.name) == ParameterSource.COMMANDLINE
            and ctx.params[each.name] != ()
        ):
            raise click.UsageError(
                f"{each.opts[0] if isinstance(each, click.Option) else 'A command'} {why}.", ctx
            )


class RunCommand(CarryingCommand):
    def check_usage(self, ctx: click.Context) -> None:
        given = ctx.params
        if given.get("follow") is not None:
            _refuse(ctx, set(given) - _FOR_FOLLOWING, "does not go with --follow")
        elif "script" in given and (given["script"] is None) == (not given["argv"]):
            advice = " Put the whole script in quotes." * bool(given["argv"])
            raise click.UsageError(f"Give either -c SCRIPT or -- COMMAND.{advice}", ctx)
        elif not given["on"]:
            _refuse(ctx, {*_ROUTING, "cwd"}, "needs --on")
        if given["url"] is None:
            _refuse(ctx, {"on", "follow"}, "needs the gateway's --url and --token-file")
        if (given["url"] is None) != (given["token_file"] is None):
            raise click.UsageError("Give --url and --token-file together.", ctx)
        if given["dry_run"] and given.get("unconfined"):
            raise click.UsageError(
                "Only the sandbox can make a run dry. Drop --unconfined or --dry-run.", ctx
            )


@click.command(cls=RunCommand, context_settings={"allow_interspersed_args": False})
@click.option("-c", "script", metavar="SCRIPT", help="Run this with bash.")
@run_options
@click.option("--unconfined", is_flag=True, help="Run outside the sandbox, this once. Always asks first.")
@click.option("--cwd", default=".", metavar="FOLDER", help="Start here, within the node's workspace.")
@click.option("--follow", metavar="ID", help="Run nothing, but pick up an order that was given earlier.")
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def run(cwd: str, follow: str | None, **options: Any) -> None:
    """Run a command on a stage, then land or hold its changes.

    \b
      interlock run -- pytest -q
      interlock run -c 'make clean && make'
      interlock run --dry-run -- python cleanup.py

    Exits with the command's own status when its changes have landed. Otherwise with 75 (awaits a
    person), 77 (denied) or 125 (Interlock's own failure).
    """
    if options["on"] or follow is not None:
        send_to_nodes(cwd=cwd, follow=follow, **options)
    with closing(OwnInput()) as stdin:
        carry_out(gate.run, stdin=stdin, **options)


def send_to_nodes(**options: Any) -> NoReturn:
    from interlock.cli import run_on

    run_on.carry_out(run_on.Routing(**{name: options.pop(name) for name in _ROUTING}), **options)


def carry_out(
    start: Callable[..., Report],
    *,
    agent: str,
    url: str | None,
    token_file: str | None,
    ca_file: str | None,
    report_path: str | None,
    wait: float,
    **options: Any,
) -> NoReturn:
    """Call `start` as `gate.run` is called, say how it went, and exit."""
    options = {name: value for name, value in options.items() if name not in _ROUTING}
    report = Report(id="", outcome="failed")
    report_file = gateway = None
    stack = ExitStack()
    try:
        report_file = report_path and ReportFile(report_path)
        place = Place.here()
        if url is not None and token_file is not None:
            from interlock.cli.run_remote import gateway_at

            gateway = stack.enter_context(gateway_at(url, token_file, ca_file))
            place = replace(place, environment=stack.enter_context(gateway.guarding(place.environment)))

        def tell(report: Report, *more: str) -> None:
            if lines := describe_report(report, place.workspace):
                say(*map(visible, lines), *more)

        report = start(
            Home.of(place),
            place,
            agent,
            gateway=gateway,
            wait=wait,
            on_wait=lambda report: tell(report, f"Waiting up to {wait:g} seconds for an answer."),
            **options,
        )
        with suppress(BrokenPipeError):
            tell(report)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except (InterlockError, OSError) as error:
        report = error.report if isinstance(error, RunError) else report
        complain(error)
        say(
            how_far(report),
            *[UNSETTLED] * (UNSETTLED in report.notes),
            *[visible(describe_reached(report.reached))] * bool(report.reached),
        )
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        say("This is a fault in Interlock. `interlock log` shows how far the action got.")
    finally:
        stack.close()
    if report_file:
        report_file.write(report_as_json(report))
    raise SystemExit(exit_status(report))


def exit_status(report: Report) -> int | None:
    """Negative to die of that signal: only that tells a shell to leave the loop that we are in."""
    is_own = report.outcome == "committed" or bool(
        report.skill and report.skill.failed and report.outcome == "failed"
    )
    if is_own and report.interrupted == signal.SIGINT and report.exit_code == 130:
        return -signal.SIGINT
    if is_own and report.skill is not None and not report.passed:
        # A step must not be able to pass its failure off as a hold or a denial.
        return 1 if report.exit_code in (0, *_EXIT_CODES.values()) else report.exit_code
    return _EXIT_CODES.get(report.outcome, report.exit_code)


def report_as_json(report: Report) -> dict[str, Any]:
    return {
        "id": report.id or None,
        "outcome": report.outcome,
        "exit_code": report.exit_code,
        "isolation": report.isolation,
        "rules": report.rules,
        "changes": msgspec.structs.asdict(report.changes),
        "hosts": report.reached,
        "signal": report.interrupted,
        "usage": msgspec.to_builtins(report.usage),
        "notes": report.notes,
        **_skill_as_json(report),
        **({"cost": msgspec.to_builtins(report.cost)} if report.cost else {}),
    }


def _skill_as_json(report: Report) -> dict[str, Any]:
    if report.skill is None:
        return {}
    told = msgspec.to_builtins(report.skill)
    return {"skill": told.pop("name"), "passed": report.passed, **told}


def _open_for_command(path: str, flags: int) -> int:
    """It is closed however the command ends, since the daemon's process goes on."""
    descriptor = os.open(path, flags)
    click.get_current_context().call_on_close(lambda: os.close(descriptor))
    return descriptor


class ReportFile:
    """Found before the command runs, because the command could leave a link in its place."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stream = path.startswith(("/dev/", "/proc/")) or (
            os.path.exists(path) and not os.path.isfile(path)
        )
        folder, self._name = os.path.split(path)
        try:
            if self._stream and os.path.exists(path):
                self._descriptor = _open_for_command(path, os.O_WRONLY | os.O_APPEND)
                return
            self._stream = False
            self._descriptor = _open_for_command(folder or ".", os.O_RDONLY | os.O_DIRECTORY)
            if not os.access(".", os.W_OK, dir_fd=self._descriptor):
                raise PermissionError(0, "its folder is not writable")
        except OSError as error:
            raise InterlockError(
                f"cannot write the report to {path}: {error.strerror}", hint="Give --report another path."
            ) from error

    def write(self, report: dict[str, Any]) -> None:
        try:
            descriptor = self._descriptor
            if not self._stream:
                with suppress(FileNotFoundError):
                    os.unlink(self._name, dir_fd=descriptor)
                descriptor = os.open(
                    self._name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=descriptor
                )
            with open(descriptor, "w", closefd=not self._stream) as file:
                file.write(conceal(json.dumps(report)) + "\n")
        except OSError as error:
            say(visible(f"cannot write the report to {self._path}: {error.strerror}"))
