"""`interlock policy`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import replace

from interlock.cli.session import open_home
from interlock.cli.terminal import json_option, paint, print_json, print_json_array, visible
from interlock.gate import policies
from interlock.gate.explain import count
from interlock.gate.replay import replay as replay_history
from interlock.policy import Policy

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


@click.group()
def policy() -> None:
    """Show, test, replay or trust the policy.

    Your rules go in policy.toml in Interlock's home. A project's go in its interlock.toml, which can
    only tighten yours until you trust it.
    """


def _mention_ignored(loaded: Policy) -> None:
    if loaded.ignored:
        click.echo("\nNot in force until you run `interlock policy trust`:")
        for sentence in loaded.ignored:
            click.echo(f"  {visible(sentence)}")


@policy.command()
@json_option
def show(as_json: bool) -> None:
    """List the rules in force here."""
    loaded = policies.policy_for(*open_home())
    if as_json:
        rules = [
            {name: getattr(rule, name) for name in ("id", "verdict", "reason", "source", "locked", "attack")}
            for rule in loaded.rules
        ]
        print_json(
            {"hash": loaded.hash, "unmatched": loaded.unmatched, "rules": rules, "ignored": loaded.ignored}
        )
        return
    width = min(max((len(rule.id) for rule in loaded.rules), default=0), 40)
    for rule in loaded.rules:
        verdict = paint(rule.verdict.ljust(5), _COLOURS[rule.verdict])
        click.echo(f"{verdict}  {visible(rule.id):{width}}  {visible(rule.source)}{', locked' * rule.locked}")
    click.echo(f"{paint(loaded.unmatched.ljust(5), _COLOURS[loaded.unmatched])}  whatever no rule matches")
    _mention_ignored(loaded)


@policy.command()
def test() -> None:
    """Check every rule against its own examples."""
    loaded = policies.policy_for(*open_home())
    results = loaded.test()
    failed = [result for result in results if not result.passed]
    for result in failed:
        click.echo(visible(f"{result.source}: rule {result.rule}: {result.example!r} {result.problem}"))
    click.echo(f"{count(len(loaded.rules), 'rule')}, {count(len(results), 'example')}: {len(failed)} failed.")
    _mention_ignored(loaded)
    raise SystemExit(1 if failed else 0)


@policy.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@json_option
def replay(file: str, as_json: bool) -> None:
    """Show which past decisions would differ with FILE as your policy.

    Each action is decided again from the effects that were recorded. Nothing is run or changed.
    """
    home, place = open_home()
    policies.policy_for(home, place, file)
    totals = Counter[str]()

    def differences() -> Iterator[dict[str, Any]]:
        for each in replay_history(
            home, lambda path: policies.policy_for(home, replace(place, workspace=path), file)
        ):
            decision = each.would_be
            kind = "unknown" if decision is None else "same" if decision.verdict == each.was else "different"
            totals[kind] += 1
            if decision is not None and kind == "different":
                what = {"id": each.story.row.id, "command": each.story.command}
                yield what | {"was": each.was, "verdict": decision.verdict, "rules": decision.rules}

    if as_json:
        print_json_array(differences())
        return
    for item in differences():
        change = f"{item['was']:5} -> {paint(item['verdict'].ljust(5), _COLOURS[item['verdict']])}"
        click.echo(
            f"{item['id'][:12]}  {change}  {visible(item['command'][:70])}  [{', '.join(item['rules'])}]"
        )
    erased = (
        f" {totals['unknown']:,} cannot be replayed, because their details are erased or scrubbed."
        * bool(totals["unknown"])
    )
    click.echo(f"{totals['different']:,} of {count(totals.total(), 'decision')} would differ.{erased}")


@policy.command()
def trust() -> None:
    """Let this project's interlock.toml loosen your policy.

    Read it first. Trust covers the file exactly as it is now, and ends when it changes.
    """
    gained = policies.trust(*open_home())
    click.echo(
        "Trusted interlock.toml as it is now." + " These parts were not in force, and now are:" * bool(gained)
    )
    for sentence in gained:
        click.echo(f"  {visible(sentence)}")


@policy.command()
def distrust() -> None:
    """Take back `trust`."""
    policies.distrust(*open_home())
    click.echo("This project's interlock.toml can only tighten your policy.")
