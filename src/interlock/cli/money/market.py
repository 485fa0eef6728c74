"""`interlock money index` and `reputation`."""

from typing import Any

import click
import msgspec

from interlock.cli.amounts import DURATION
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, say, visible
from interlock.gate.actions import now_ms
from interlock.settlement.market.sales import Market, Priced, Rated, amount_of

_last_option = click.option(
    "--last", type=DURATION, metavar="DURATION", help="Only runs this recent, such as 30d. By default, all."
)


def _market(last: int | None) -> Market:
    return Market(open_home()[0], 0 if last is None else now_ms() - 1000 * last)


def _is_meant(name: str | None, skill: str | None, vendor: str | None = None) -> bool:
    return name is None or name in (vendor, skill, skill and skill.partition("/")[0])


def _show(rows: list[dict[str, Any]], name: str | None, *, as_json: bool) -> None:
    if as_json:
        print_json(rows)
    elif not rows:
        of_name = "" if name is None else f" for {visible(name)}"
        say(f"there are no priced runs to count{of_name}.")
    else:
        table = [
            [key.replace("_", "-").upper() for key in rows[0]],
            *([*map(_cell, row.values())] for row in rows),
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "no"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else visible(str(value))


def _price_row(each: Priced) -> dict[str, Any]:
    fair = each.fair
    prices = {
        name: fair and amount_of(getattr(fair, name), each.currency).decimal
        for name in ("price", "low", "high")
    }
    return {
        "skill": each.skill,
        "currency": each.currency,
        **prices,
        "buyers": fair.buyers if fair else 0,
        "trades": fair.trades if fair else 0,
        "self_dealt": each.self_dealt,
        "provisional": fair.provisional if fair else ("no independent buyer",),
    }


def _rating_row(each: Rated) -> dict[str, Any]:
    whose = {"vendor": each.vendor, "skill": each.skill, "currency": each.currency}
    return whose | msgspec.structs.asdict(each.reputation) | {"self_dealt": each.self_dealt}


@click.command()
@click.argument("skill", required=False)
@_last_option
@json_option
def index(skill: str | None, last: int | None, as_json: bool) -> None:
    """Show the fair price of each pathway, or of SKILL's.

    That is the median of what its independent buyers have paid, with one vote each.
    """
    rows = [_price_row(each) for each in _market(last).prices() if _is_meant(skill, each.skill)]
    _show(rows, skill, as_json=as_json)


@click.command()
@click.argument("name", required=False)
@_last_option
@json_option
def reputation(name: str | None, last: int | None, as_json: bool) -> None:
    """Score vendors and skills from 0 to 100.

    NAME is a vendor, a skill or SKILL/PATHWAY. Each independent buyer has one voice.
    """
    rows = [
        _rating_row(each) for each in _market(last).reputations() if _is_meant(name, each.skill, each.vendor)
    ]
    _show(rows, name, as_json=as_json)
