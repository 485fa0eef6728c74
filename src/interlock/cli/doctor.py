"""`interlock doctor`."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import click
import msgspec
from msgspec.structs import replace

from interlock.cli.home import open_home
from interlock.cli.policy import describe_rules
from interlock.cli.terminal import json_option, paint, print_json, visible
from interlock.gate import actions
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.rules.policies import policy_for
from interlock.hooks import protection
from interlock.model.errors import InterlockError, PolicyError
from interlock.sandbox import confine
from interlock.sandbox.confine import Check
from interlock.sandbox.stage.disk import can_rename_between, remove_tree

_MEANINGS = {
    "staged": "writes are judged before they land",
    "confined": "commands are judged beforehand, and a snapshot gives undo",
    "none": "`run` refuses until that is fixed",
}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Say what isolation this machine offers, and how to get more.

    Exits with 1 if a line says FAIL. A `note` is for what works, but gives you less than it could.
    """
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
        *protection.checks(place),
    ]
    if as_json:
        print_json({"isolation": isolation, "checks": msgspec.to_builtins(checks)})
    else:
        for check in checks:
            click.echo(f"{_mark(check)}  {check.name}: {visible(check.detail)}")
            for line in (check.fix or "").splitlines():
                click.echo(f"      {visible(line)}")
        click.echo(f"\nIsolation: {isolation} ({_MEANINGS[isolation]}).")
    raise SystemExit(0 if isolation != "none" and all(each.ok or each.is_note for each in checks) else 1)


def _mark(check: Check) -> str:
    if check.ok:
        return paint("ok  ", "green")
    return paint("note", "yellow") if check.is_note else paint("FAIL", "red", bold=True)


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
    confined = try_confined(*where, None if chosen else f"{home.path}/policy.toml")
    if chosen and confined.ok:
        return "confined", [*(replace(each, is_note=True) for each in checks), confined]
    return "none", [*checks, confined]


def _own_checks(home: Home, place: Place) -> Iterator[Check]:
    try:
        policy = policy_for(home, place)
        yield Check("policy", True, describe_rules(home, policy), "\n".join(policy.ignored))
    except InterlockError as error:
        yield Check("policy", False, str(error), error.hint)
    if why := place.why_read_only:
        yield Check(
            "workspace",
            False,
            f"{place.workspace} {why}, so nothing is writable",
            "Work in a project's folder.",
            is_note=True,
        )
    elif not can_rename_between(home.path, place.workspace):
        slow = "Landing copies files. It is quicker with INTERLOCK_HOME on the workspace's file system."
        yield Check("workspace", True, place.workspace, slow)
    else:
        yield Check("workspace", True, place.workspace, "")
    if actions.is_halted(home.store):
        yield Check("home", False, f"{home.path} is halted", "Run `interlock resume`.", is_note=True)
    else:
        yield Check("home", True, home.path)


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
