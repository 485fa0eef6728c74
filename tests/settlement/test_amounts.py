import iso4217
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.formats.money import MOST_UNITS, Amount, AmountError, decimals, fine, parse_currency

quickly = settings(derandomize=True, database=None, deadline=None, max_examples=100)
CURRENCIES = st.sampled_from(["USD", "JPY", "KWD", "CLF", fine("USD"), fine("JPY")])


@pytest.mark.parametrize(
    ("text", "currency", "units", "shown"),
    [
        ("0.25", "USD", 25, "0.25 USD"),
        (" 1.5\r\n", "USD", 150, "1.50 USD"),
        (".5", "EUR", 50, "0.50 EUR"),
        ("0.250", "USD", 25, "0.25 USD"),
        ("1.2500", "USD", 125, "1.25 USD"),
        ("0", "USD", 0, "0.00 USD"),
        ("1000", "JPY", 1000, "1000 JPY"),
        ("1000.00", "JPY", 1000, "1000 JPY"),
        ("1.005", "KWD", 1005, "1.005 KWD"),
        ("1.000", "KWD", 1000, "1.000 KWD"),
        ("0.0001", fine("USD"), 100, "0.000100 USD"),
        ("9999999999999.99", "USD", MOST_UNITS - 1, "9999999999999.99 USD"),
    ],
)
def test_an_amount_is_read_exactly(text, currency, units, shown):
    amount = Amount.parse(text, currency)
    assert (amount.units, str(amount)) == (units, shown)


@pytest.mark.parametrize(
    ("currency", "cause", "texts"),
    [
        ("USD", "is negative", ["-1", "-0.25", "-0", "\u22121", "(5.00)", "5-"]),
        ("USD", "too precise: USD has 2 decimals", ["0.001", "1.005", "0.2500000000000000000000000000001"]),
        ("JPY", "too precise: JPY has no decimals", ["0.5", "1.01"]),
        ("KWD", "too precise: KWD has 3 decimals", ["1.0005"]),
        ("USD", "not a finite number", ["NaN", "sNaN", "inf", "-Infinity", "∞"]),
        ("USD", "has an exponent", ["1e3", "1E-2", "2.5e+999999999"]),
        ("USD", "digits other than 0 to 9", ["\u0661\u0662", "\uff11\uff10", "1.\u0665"]),
        ("USD", "is ambiguous", ["1,000", "0,25", "1,000.50", "1.000", "12.500"]),
        ("JPY", "is ambiguous", ["1.000"]),
        ("USD", "marks between its digits", ["1_000", "1 000", "1\u00a0000", "1'000", "1.000.000"]),
        ("USD", "currency sign", ["$5", "5€"]),
        ("USD", "is not a number", ["", ".", "five", "0x10", "1/2", "²", "\udcff"]),
        ("USD", "too large", ["10000000000000.01"]),
        ("USD", "at most 64 characters", ["9" * 100_000]),
        ("USD", "is not text", [0.25, 1, True, None]),
    ],
)
def test_a_bad_amount_is_refused_with_its_cause(currency, cause, texts):
    for text in texts:
        with pytest.raises(AmountError, match=cause) as refusal:
            Amount.parse(text, currency)
        assert refusal.value.hint


@quickly
@given(st.integers(0, MOST_UNITS), CURRENCIES)
def test_whatever_is_shown_can_be_typed(units, currency):
    amount = Amount(units, currency)
    assert Amount.parse(amount.decimal, currency) == amount


def test_arithmetic_is_exact_and_keeps_currencies_apart():
    dime, fifth = Amount(10, "USD"), Amount(20, "USD")
    assert ((dime + fifth).decimal, (dime - fifth).decimal) == ("0.30", "-0.10")
    assert max(dime, fifth) == fifth >= dime
    for other in Amount(10, "EUR"), Amount(10, fine("USD")):
        for mix in dime.__add__, dime.__sub__, dime.__lt__, dime.__le__:
            with pytest.raises(AmountError, match="cannot be mixed"):
                mix(other)


@pytest.mark.parametrize("units", [0.25, 1.0, True, "1"])
def test_units_are_integers(units):
    with pytest.raises(AmountError, match="whole number"):
        Amount(units, "USD")


def test_currencies_are_those_of_iso_4217():
    listed = {each.code: each.exponent for each in iso4217.Currency if each.exponent is not None}
    assert {code: decimals(parse_currency(code.lower())) for code in listed} == listed
    for text in "", "US", "XXX", "XAU", "dollars", "u\u017fd", fine("USD"):
        with pytest.raises(AmountError, match="not a currency"):
            parse_currency(text)
