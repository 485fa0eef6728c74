"""`interlock money quote`."""

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, visible
from interlock.formats.money import Amount
from interlock.gate.rules.policies import policy_for
from interlock.settlement.runs import quote as quotes
from interlock.skills import library, prices


@click.command()
@click.argument("target", metavar="SKILL/PATHWAY")
@json_option
def quote(target: str, as_json: bool) -> None:
    """Show what a run would cost, and who would get it.

    It runs and reserves nothing. Each run gets a signed quote of its own, on these terms.
    """
    home, place = open_home()
    name, _, pathway = target.partition("/")
    pinned = library.find(home, name)
    about = {"skill": (skill := f"{pinned.name}/{pathway}"), "hash": pinned.hash}
    if (price := pinned.skill.pathway(pathway).price) is None:
        if as_json:
            print_json(about | {"most": "0", "items": [], "shares": []})
        else:
            click.echo(visible(f"{skill} has no price."))
        return
    made = quotes.make("", "", pinned, pathway, {}, policy_for(home, place).settings.money)
    cost = made.cost("quoted")
    shares = [
        {"role": each.role, "name": each.name, "amount": Amount(each.units, made.most.currency).decimal}
        for each in made.shares(made.most)
    ]
    if as_json:
        told = {name: getattr(cost, name) for name in ("vendor", "currency", "most", "items")}
        print_json(msgspec.to_builtins(about | told | {"price": price, "shares": shares}))
        return
    width, is_fixed = len(cost.most), len(cost.items) == 1
    rates = ["", *(line.partition(" at ")[2] for line in prices.items(price)[1:])]
    lines = [f"{skill} costs {'up to ' * (not is_fixed)}{made.most} for a run that passes."]
    for item, rate in zip(cost.items, rates, strict=True):
        lines.append(f"  {item.amount:>{width}}  {item.name}" + f" at most, at {rate}" * bool(rate))
    lines.append("It goes to:" if is_fixed else "At the most, it goes to:")
    lines += (f"  {each['amount']:>{width}}  {each['role']} {each['name']}".rstrip() for each in shares)
    for line in lines:
        click.echo(visible(line))
