"""`interlock halt`, `resume`, `doctor`, `gc`, `recover` and `completion`."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import click
import msgspec
from click.shell_completion import get_completion_class

from interlock.cli.session import open_home
from interlock.cli.terminal import complain, json_option, paint, print_json, visible
from interlock.gate import actions
from interlock.gate.admit import set_halted
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.rules.policies import policy_for
from interlock.gate.stages import landing
from interlock.hooks import install
from interlock.model.errors import InterlockError, PolicyError
from interlock.model.settings import UndoSettings
from interlock.sandbox import confine
from interlock.sandbox.confine import Check
from interlock.sandbox.stage.disk import can_rename_between, remove_tree
from interlock.sandbox.stage.journal import unfinished

_MEANINGS = {
    "staged": "writes are judged before they land",
    "confined": "commands are judged beforehand, and a snapshot gives undo",
    "none": "`run` refuses until that is fixed",
}


@click.command()
def halt() -> None:
    """Deny every action until `resume`.

    A command that is already running goes on, but its changes are held. Undo still works.
    """
    set_halted(*open_home(), halted=True)
    click.echo("Halted. Every action is denied until `interlock resume`.")


@click.command()
def resume() -> None:
    """Let actions run again after `halt`."""
    set_halted(*open_home(), halted=False)
    click.echo("Resumed.")


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Say what isolation this machine offers, and how to get more."""
    home, place = open_home()
    scratch = tempfile.mkdtemp(dir=home.path)
    try:
        isolation, machine = _isolation(home, place, scratch)
    finally:
        remove_tree(scratch)
    checks = [
        *machine,
        *_own_checks(home, place),
        *_delivery_checks(home),
        *_witness_checks(home),
        *install.checks(place),
    ]
    if as_json:
        print_json({"isolation": isolation, "checks": msgspec.to_builtins(checks)})
    else:
        for check in checks:
            mark = paint("ok  ", "green") if check.ok else paint("FAIL", "red", bold=True)
            click.echo(f"{mark}  {check.name}: {visible(check.detail)}")
            for line in (check.fix or "").splitlines():
                click.echo(f"      {visible(line)}")
        click.echo(f"\nIsolation: {isolation} ({_MEANINGS[isolation]}).")
    raise SystemExit(1 if isolation == "none" else 0)


def _isolation(home: Home, place: Place, scratch: str) -> tuple[str, list[Check]]:
    from interlock.sandbox.fallback.probe import try_confined, try_stage

    where = scratch, place.workspace, place.roots, place.environment
    checks, stage = confine.diagnose(scratch) if sys.platform == "linux" else [], try_stage(*where)
    if stage.ok:
        return "staged" if all(check.ok for check in checks) else "none", checks
    if all(check.ok for check in checks):
        checks.append(stage)
    chosen = False
    with suppress(InterlockError):
        chosen = policy_for(home, place).settings.sandbox.level == "confined"
    checks.append(confined := try_confined(*where, None if chosen else f"{home.path}/policy.toml"))
    return "confined" if chosen and confined.ok else "none", checks


def _own_checks(home: Home, place: Place) -> Iterator[Check]:
    try:
        policy = policy_for(home, place)
        yield Check("policy", True, count(len(policy.rules), "rule"), "\n".join(policy.ignored))
    except InterlockError as error:
        yield Check("policy", False, str(error), error.hint)
    if why := place.why_read_only:
        yield Check(
            "workspace",
            False,
            f"{place.workspace} {why}, so nothing is writable",
            "Work in a project's folder.",
        )
    elif not can_rename_between(home.path, place.workspace):
        slow = "Landing copies files. It is quicker with INTERLOCK_HOME on the workspace's file system."
        yield Check("workspace", True, place.workspace, slow)
    else:
        yield Check("workspace", True, place.workspace, "")
    halted = actions.is_halted(home.store)
    yield Check("home", not halted, home.path + ", halted" * halted, "Run `interlock resume`." * halted)


def _witness_checks(home: Home) -> Iterator[Check]:
    from interlock.fleet import watch

    for peer in watch.listing(home):
        if error := peer.disagreement():
            yield Check(f"witness {peer.peer}", False, str(error), error.hint)


def _delivery_checks(home: Home) -> Iterator[Check]:
    """A receiver that fails cannot say so itself."""
    from interlock.notify.receivers import Receivers

    with suppress(PolicyError, OSError):  # The policy has its own check.
        receivers = Receivers(home)
        for each in receivers.configured():
            name = f"notify {each.id}"
            if failing := receivers.failing(each):
                detail = f"{count(len(failing), 'message')} not delivered: {failing[-1].problem}"
                yield Check(name, False, detail, "Fix the cause, then run `interlock notify retry`.")
            else:
                yield Check(name, True, "no message has failed")


@click.command()
@click.option("--max-days", type=click.IntRange(min=0), help="In place of the policy's [undo] max_days.")
@click.option("--max-megabytes", type=click.IntRange(min=0), help="In place of its max_megabytes.")
def gc(max_days: int | None, max_megabytes: int | None) -> None:
    """Trim the undo store, caches and logs by size and age.

    This also happens by itself. What is removed can no longer be undone; the ledger keeps its records.
    """
    home, place = open_home()
    usual = policy_for(home, place).settings.undo
    limits = UndoSettings(
        usual.max_megabytes if max_megabytes is None else max_megabytes,
        usual.max_days if max_days is None else max_days,
    )
    result = collect.collect(home, place, limits)
    click.echo(
        f"Removed the files of {count(result.actions, 'action')} ({result.bytes / 2**20:,.1f} MB). "
        f"The undo store holds {result.kept_bytes / 2**20:,.1f} MB."
    )
    if result.private:
        click.echo(f"Removed {count(result.private, 'unused item')} of caches, logs and scratch files.")


@click.command()
@click.option("--keep-edits", is_flag=True, help="Leave files that were edited after the crash as they are.")
def recover(keep_edits: bool) -> None:
    """Roll back a landing that a crash interrupted.

    Every command does this by itself, unless a half-landed file has been edited since.
    """
    home = Home.of(Place.here())
    interrupted = unfinished(home.path)
    stuck = landing.recover(home, keep_edits=keep_edits)
    for error in stuck.values():
        complain(error)
    if stuck:
        raise SystemExit(1)
    click.echo(
        f"Recovered {count(len(interrupted), 'landing')}." if interrupted else "Nothing needs recovery."
    )
    for id in interrupted:
        if os.path.isdir(folder := home.stage(id).rescued):
            click.echo(f"The earlier versions of the edited files are in {visible(folder)}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and ids.

    \b
      interlock completion bash >> ~/.bashrc
      interlock completion zsh >> ~/.zshrc
      interlock completion fish > ~/.config/fish/completions/interlock.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "interlock", "_INTERLOCK_COMPLETE").source())
