"""A home with a priced skill, and short ways to fund accounts and read them."""

from skill_lab import COUNT, write_skill

from interlock.formats.money import Amount
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.settlement import accounts, books
from interlock.settlement.deposits import deposit

PRICE = '{ amount = "0.25", vendor = "acme" }'


def usd(text):
    return Amount.parse(text, "USD")


def opened(project):
    """The project's home and place, in this process."""
    place = Place.of(str(project.path), project.env)
    return Home.of(place), place


def fund(home, agent, text, currency="USD"):
    deposit(home, accounts.agent(agent), Amount.parse(text, currency))


def held(home, currency="USD"):
    """Each account's balance as a decimal, under its full name, such as `agent:bot` or `vendor:acme`."""
    return {
        name: amount.decimal for name, amount in books.balances(home.store) if amount.currency == currency
    }


def pin_priced(project, price=PRICE, name="counter", toml=COUNT, files=None):
    """Pin a skill whose pathway `count` has this price, and write `lines.txt` for its input FILE."""
    (project / "lines.txt").write_text("one\ntwo\n")
    folder = write_skill(project.root / "skills" / name, f"{toml}price = {price}\n", files)
    project.interlock("skill", "add", folder)
    return folder
