"""`interlock policy`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import replace

from interlock.cli.home import open_home
from interlock.cli.terminal import COLOURS, json_option, paint, print_json, print_json_array, visible
from interlock.gate.home import Home
from interlock.gate.reading.explain import count
from interlock.gate.rules import policies
from interlock.gate.rules.replay import replay as replay_history
from interlock.gate.rules.replay import shadowed
from interlock.policy import Policy, Profile
from interlock.policy.rule import BUILT_IN_SOURCE


@click.group()
def policy() -> None:
    """Show, test, try out or trust the policy.

    Your rules go in policy.toml in Interlock's home. A project's go in its interlock.toml, which can
    only tighten yours until you trust it.
    """


def describe_rules(home: Home, loaded: Policy) -> str:
    """With the files that they are from, so that one in the wrong place is noticed."""
    files = Counter(rule.source for rule in loaded.rules if rule.source != BUILT_IN_SOURCE)
    own = ", ".join(f"{number:,} from {file}" for file, number in files.items())
    return f"{count(len(loaded.rules), 'rule')} ({own or f'none from {home.path}/policy.toml'})"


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
    rules = (*loaded.rules, *loaded.shadows)
    profiles = [_profile_json(profile) for profile in loaded.profiles]
    if as_json:
        names = ("id", "verdict", "reason", "source", "locked", "shadow", "attack")
        print_json(
            {
                "hash": loaded.hash,
                "unmatched": loaded.unmatched,
                "rules": [{name: getattr(rule, name) for name in names} for rule in rules],
                "profiles": profiles,
                "ignored": loaded.ignored,
            }
        )
        return
    width = min(max((len(rule.id) for rule in rules), default=0), 40)
    for rule in rules:
        verdict = paint(rule.verdict.ljust(5), COLOURS[rule.verdict])
        notes = ", locked" * rule.locked + ", shadow" * rule.shadow
        click.echo(f"{verdict}  {visible(rule.id):{width}}  {visible(rule.source)}{notes}")
    click.echo(f"{paint(loaded.unmatched.ljust(5), COLOURS[loaded.unmatched])}  whatever no rule matches")
    for each in profiles:
        caps = [f"{each['max_risk']} risk at most"]
        caps += ["staged commands only"] * each["staged"] + ["needs a task"] * each["needs_task"]
        caps += ["skills only"] * each["needs_skill"]
        caps += [f"effects {' '.join(each['effect'])}"] * bool(each["effect"])
        click.echo(visible(f"Profile {each['id']}, for {' '.join(each['agent'])}: {', '.join(caps)}"))
    _mention_ignored(loaded)


def _profile_json(profile: Profile) -> dict[str, Any]:
    shown = {name: getattr(profile, name) for name in Profile.__struct_fields__}
    for name in ("agent", "effect"):
        include, exclude = (shown[name].include, shown[name].exclude) if shown[name] else ((), ())
        shown[name] = [glob.text for glob in include] + [f"!{glob.text}" for glob in exclude]
    return shown


@policy.command()
def test() -> None:
    """Check every rule against its own examples."""
    home, place = open_home()
    loaded = policies.policy_for(home, place)
    results = loaded.test()
    failed = [result for result in results if not result.passed]
    for result in failed:
        click.echo(visible(f"{result.source}: rule {result.rule}: {result.example!r} {result.problem}"))
    rules = visible(describe_rules(home, loaded))
    click.echo(f"{rules}, {count(len(results), 'example')}: {len(failed)} failed.")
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
        click.echo(f"{_change(item)}  [{visible(', '.join(item['rules']))}]")
    erased = (
        f" {totals['unknown']:,} cannot be replayed, because their details are erased or scrubbed."
        * bool(totals["unknown"])
    )
    click.echo(f"{totals['different']:,} of {count(totals.total(), 'decision')} would differ.{erased}")


@policy.command()
@click.argument("rule", required=False)
@json_option
def shadow(rule: str | None, as_json: bool) -> None:
    """Show what rules marked `shadow` would have said.

    With RULE, list the actions that it matched.
    """
    said = (
        {"id": story.row.id, "command": story.command, "was": story.verdict, "rule": name, "verdict": verdict}
        for story, name, verdict in shadowed(open_home()[0])
        if rule in (None, name)
    )
    if as_json:
        print_json_array(said)
        return
    totals = Counter[tuple[str, str, str]]()
    for item in said:
        totals[item["rule"], item["verdict"], item["was"]] += 1
        if rule is not None:
            click.echo(_change(item))
    for (name, verdict, was), number in sorted(totals.items()):
        click.echo(f"{visible(name)} said {verdict} to {count(number, 'action')} that got {was}.")
    if not totals:
        click.echo("No shadow rule" + " of that name" * (rule is not None) + " has matched an action.")


def _change(item: dict[str, Any]) -> str:
    change = f"{item['was']:5} -> {paint(item['verdict'].ljust(5), COLOURS[item['verdict']])}"
    return f"{item['id'][:12]}  {change}  {visible(item['command'][:70])}"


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
