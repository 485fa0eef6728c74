"""`interlock panel`."""

from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import asdict

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, paint, print_json, say, visible
from interlock.fleet.node.trust import Entry, line_of
from interlock.gate.home import Home
from interlock.gate.keys import ring
from interlock.gate.rules.policies import policy_for
from interlock.model.approval import member_name
from interlock.model.errors import InterlockError
from interlock.model.settings import PanelSettings
from interlock.policy import Policy
from interlock.review.panel import reputation, sittings
from interlock.review.panel.seats import seats_of, sits_elsewhere


@click.command()
@click.argument("name", required=False)
@click.option("--export", is_flag=True, help="Print the members' keys, for `interlock node trust --from`.")
@json_option
def panel(name: str | None, export: bool, as_json: bool) -> None:
    """Show the review panels, and how often people have agreed with each member."""
    home, place = open_home()
    policy = policy_for(home, place)
    panels = [each for each in policy.panels.values() if name in (None, each.name)]
    if not panels and (name or export):
        known = ", ".join(policy.panels) or "none"
        raise InterlockError(
            f"no panel is named {name!r}" if name else "there is no panel", hint=f"The policy has: {known}."
        )
    if export:
        for seat in (
            seat for each in panels if not sits_elsewhere(home, each) for seat in seats_of(home, each)
        ):
            if not seat.key.revoked:
                click.echo(line_of(Entry("approver", seat.name, seat.key.enrolment.public_key)))
        return
    shown = [_view(home, policy, each) for each in panels]
    if as_json:
        print_json(shown)
    elif not shown:
        say(f"no panel is set up, so no model is asked. Add [panel.NAME] to {home.path}/policy.toml.")
    else:
        click.echo("\n\n".join("\n".join(_lines(each)) for each in shown))


def _view(home: Home, policy: Policy, panel: PanelSettings) -> dict[str, Any]:
    known, members = reputation.reputations(home, panel.name, reputation.undone(home)), []
    for member in panel.members:
        name, model = member_name(panel.name, member.name), policy.models[member.model].model
        keys = [{"id": key.id, "revoked": key.revoked} for key in ring.select(home, "owner = ?", name)]
        record = asdict(known[name, model]) | {"benched": known[name, model].is_benched}
        members.append({"name": name, "model": model, "angle": member.angle, "keys": keys, **record})
    return {
        "name": panel.name,
        "quorum": panel.quorum,
        "rules": {rule.id: rule.panel_decides for rule in policy.rules if rule.panel == panel.name},
        "sittings_this_hour": sittings.heard_this_hour(sittings.tables(home), panel.name),
        "per_hour": panel.per_hour,
        "members": members,
    }


def _lines(view: dict[str, Any]) -> Iterator[str]:
    members, rules = view["members"], view["rules"]
    yield (
        f"{paint(view['name'], bold=True)}: {view['quorum']} of {len(members)} must agree. "
        f"{view['sittings_this_hour']} of {view['per_hour']} sittings this hour."
    )
    for rule, decides in rules.items():
        yield f"  {'Decides' if decides else 'Advises on'} {visible(rule)}"
    for each in members:
        yield (
            f"  {each['name']} ({visible(each['model'])}): people agreed {each['agreed']}, "
            f"overturned its yes {each['overturned']}, overruled its no {each['overruled']}"
        )
        if each["benched"]:
            yield paint("    Benched: it is still heard, but its yes does not count.", "yellow")
        if each["keys"] and all(key["revoked"] for key in each["keys"]):
            yield paint("    Its key is revoked, so it has no vote.", "yellow")
    yield (
        f"  A member is benched while {reputation.MOST_OVERTURNED} yeses are overturned "
        f"among its last {reputation.RECENT} votes that a person has judged."
    )
