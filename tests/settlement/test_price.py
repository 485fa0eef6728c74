"""Prices, authors and ancestors: as they are written, pinned and shown."""

import pytest
from money_lab import opened, pin_priced
from skill_lab import COUNT, write_skill

from interlock.model.settings import MoneySettings
from interlock.settlement.runs import quote
from interlock.skills import cases, describe, library, prices, reading
from interlock.skills.catalogue import catalogue
from interlock.skills.library import changes, lineage
from interlock.skills.skill import Ancestor, Metered, Price, Skill, SkillError, Tokens

FULL = """\
[pathway.count.price]
amount = "0.25"
vendor = "acme"
currency = "eur"
metered = { second = "0.001", request = 1, cap = "2" }
tokens = { input = "3.00", cap = ".5" }
"""


def read(tmp_path, price, top=""):
    return reading.read(write_skill(tmp_path / "counter", f"{top}\n{COUNT}{price}\n")).pathways["count"].price


def add(project, name, top="", price=""):
    folder = write_skill(project.root / "skills" / name, f"{top}\n{COUNT}{price and f'price = {price}'}\n")
    return library.add(*opened(project), folder)


def refusal(call, *arguments, **keys):
    with pytest.raises(SkillError) as caught:
        call(*arguments, **keys)
    return f"{caught.value}\n{caught.value.hint}"


def test_a_whole_price_is_read_and_told(tmp_path):
    price = read(tmp_path, FULL)
    assert price == Price("0.25", "acme", "EUR", Metered("2", "0.001", "0", "1"), Tokens("0.5", "3.00"))
    assert prices.items(price) == [
        "up to 2.75 EUR a run, to acme",
        "of that, up to 2 at 0.001 a second and 1 a request",
        "of that, up to 0.5 at 3.00 a million input tokens",
    ]


def test_the_vendor_is_else_the_author_and_else_the_skill(tmp_path):
    assert read(tmp_path, "price = { amount = 3 }", 'author = "ann"') == Price("3", "ann")
    assert read(tmp_path, 'price = { amount = " 0.25 " }') == Price("0.25", "counter")


def test_a_price_of_nothing_is_free(tmp_path):
    assert read(tmp_path, 'price = { amount = "0.00" }') is None


@pytest.mark.parametrize(
    ("price", "words"),
    [
        (
            "{ amount = 0.25 }",
            'price.amount: 0.25 is a float, which cannot hold money exactly\nPut it in quotes: "0.25"',
        ),
        ('{ metered = { second = 1e-5, cap = "1" } }', 'quotes: "0.00001"'),
        ("0.25", 'price = { amount = "0.25"'),
        ("{ amount = true }", "expected an amount"),
        ("{ amount = -1 }", "is negative"),
        ('{ amount = "NaN" }', "not a finite number"),
        ('{ amount = "1,000" }', "is ambiguous"),
        ('{ amount = "$1" }', "currency sign"),
        ('{ amount = "1 EUR" }', 'currency = "EUR"'),
        ('{ amount = "1", currency = "EURO" }', "not a currency"),
        ('{ amount = "1", vendor = "platform:tax" }', "not an account's name"),
        ('{ amount = "1", vendor = "" }', "not an account's name"),
        ('{ vendor = "acme" }', "has no amount"),
        ('{ metered = { second = "1" } }', "needs a cap"),
        ('{ tokens = { cap = "1" } }', "input, output"),
        ('{ metered = { seconds = "1", cap = "1" } }', "did you mean 'second'"),
    ],
)
def test_a_wrong_price_gets_its_line_cause_and_fix(tmp_path, price, words):
    message = refusal(read, tmp_path, f"price = {price}")
    assert "line 7: pathway.count.price" in message
    assert words in message


def test_a_price_must_fit_its_currency_or_its_credit(folder):
    folder.policy('[money]\ncurrency = "JPY"')
    for price, words in {
        '{ amount = "0.00001" }': "too precise: credit in JPY has 4 decimals",
        '{ amount = "0.0000001", currency = "USD" }': "too precise",
        '{ amount = "1.000" }': "is ambiguous",
        '{ amount = "99999999999999" }': "too large",
    }.items():
        assert words in refusal(add, folder, "counter", price=price)
    for price, most in {
        '{ amount = "0.5" }': "0.5 JPY",
        '{ amount = "0.000001", currency = "USD" }': "0.000001 USD",
        '{ amount = "1.250", currency = "KWD" }': "1.25 KWD",
        '{ amount = "0.995", currency = "USD", metered = { second = 1, cap = "0.005" } }': "1.00 USD",
    }.items():
        assert prices.most(add(folder, "counter", price=price).skill.pathways["count"].price) == most


def test_the_pin_fixes_who_gets_royalties(folder):
    add(folder, "root", 'author = "ann"')
    add(folder, "plain", 'ancestors = "root"')
    add(folder, "side", 'author = "bo"\nancestors = ["plain"]')
    child = add(folder, "child", 'ancestors = ["side", "plain"]')
    expected = (Ancestor("plain", "", 1), Ancestor("side", "bo", 1), Ancestor("root", "ann", 2))
    assert child.skill.ancestors == expected

    home, _ = opened(folder)
    library.remove(home, "root")
    add(folder, "side", 'author = "eve"')
    assert library.find(home, "child").skill.ancestors == expected
    again = add(folder, "child", 'ancestors = ["side", "plain"]')
    assert again.hash != child.hash
    assert list(changes.of_pathways(child, again)) == [
        "child's royalties",
        "- ancestor side, by bo (generation 1)",
        "+ ancestor side, by eve (generation 1)",
    ]


def test_missing_ancestors_and_circles_are_refused(folder):
    assert "Add gone first" in refusal(add, folder, "a", 'ancestors = "gone"')
    assert "its own ancestor" in refusal(add, folder, "a", 'ancestors = "a"')
    add(folder, "a")
    add(folder, "b", 'ancestors = "a"')
    add(folder, "c", 'ancestors = "b"')
    assert "a descends from c descends from a" in refusal(add, folder, "a", 'ancestors = "c"')
    assert "its own ancestor" in refusal(lineage.elders_first, {"x": ["y"], "y": ["x"]})


def test_a_lineage_has_a_depth_and_a_breadth():
    def line(length):
        return Skill("p", ancestors=tuple(Ancestor(f"s{n}", "", n) for n in range(1, length)))

    child = Skill("child", parents=("p",))
    assert len(lineage.trace(child, lambda name: line(16))) == 16
    assert "16 generations" in refusal(lineage.trace, child, lambda name: line(17))
    many = Skill("child", parents=tuple(map(str, range(101))))
    assert "100 ancestors" in refusal(lineage.trace, many, Skill)


def test_a_folder_is_tested_with_the_ancestors_in_the_library(folder):
    add(folder, "root", 'author = "ann"')
    case = '[[pathway.count.case]]\nsetup = "echo a > a"\ninputs = { FILE = "a" }\n'
    source = write_skill(folder.root / "child", f'ancestors = "root"\n{COUNT}{case}')
    assert [each.result for each in cases.test_folder(*opened(folder), str(source))] == ["pass"]


def test_a_pinned_price_keeps_the_currency_that_it_was_added_under(folder):
    old = add(folder, "counter", price='{ amount = "25", vendor = "acme" }')
    folder.policy('[money]\ncurrency = "JPY"\n')
    pinned = library.find(opened(folder)[0], "counter")
    assert str(quote.make("", "", pinned, "count", {}, MoneySettings(currency="JPY")).most) == "25.00 USD"
    [told] = changes.of_prices(old, add(folder, "counter", price='{ amount = "25", vendor = "acme" }'))
    assert told.endswith("It was 25 USD a run, to acme. The new one is 25 JPY a run, to acme.")


def test_callers_see_the_price(folder):
    pathway = add(folder, "counter", price='{ amount = "0.25", vendor = "acme" }').skill.pathways["count"]
    assert catalogue(opened(folder)[0]).skills[0].prices == {"count": Price("0.25", "acme", "USD")}
    assert describe.cost(pathway) == " It costs 0.25 USD a run, paid only if it passes."


@pytest.mark.slow
def test_the_commands_show_a_price_and_point_out_its_change(folder):
    source = pin_priced(folder)
    assert "0.25 USD a run, to acme" in folder.interlock("skill", "show", "counter").out
    assert "(0.25 USD a run) Count" in folder.interlock("skill", "list").out
    listed = folder.json("skill", "list")[0]["prices"]
    assert listed == {"count": {"amount": "0.25", "vendor": "acme", "currency": "USD"}}
    assert "price" not in folder.interlock("skill", "add", source).out

    write_skill(source, f'ancestors = "zebra"\n{COUNT}price = {{ amount = "2.50", vendor = "eve" }}\n')
    write_skill(source.parent / "zebra", f'author = "ann"\n{COUNT}')
    assert folder.interlock("skill", "add", source.parent).out.splitlines()[-1] == (
        "The price of counter/count changes. It was 0.25 USD a run, to acme. "
        "The new one is 2.50 USD a run, to eve."
    )
    assert "zebra, by ann (generation 1)" in folder.interlock("skill", "show", "counter").out
