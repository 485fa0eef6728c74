"""Exact amounts of money: whole numbers of a currency's smallest unit."""

import re
from fractions import Fraction

from msgspec import Struct

MOST_UNITS = 10**15
"""In one amount. A record's integers end a little above it."""
FINE_DIGITS = 4
"""Credit is kept with this many more decimals than its currency has."""
FINE_PER_MINOR: int = 10**FINE_DIGITS

_FINE = "-fine"
_LONGEST = 64
# ISO 4217, by decimals. Never remove a code or move one: old books are read with this table.
_CODES = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
    2: """AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BMD BND BOB BOV BRL BSD BTN BWP BYN BZD CAD CDF CHE
        CHF CHW CNY COP COU CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD
        HKD HNL HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK
        MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD
        RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH
        USD USN UYU UZS VED VES WST XAD XCD XCG YER ZAR ZMW ZWG""",
    3: "BHD IQD JOD KWD LYD OMR TND",
    4: "CLF UYW",
}
_DECIMALS = {code: decimals for decimals, codes in _CODES.items() for code in codes.split()}

_PLAIN = r"[0-9]+(\.[0-9]+)?|\.[0-9]+"
_CAUSES = (
    (r"(?i)^[-+]?(s?nan|inf|infinity|∞)$", "is not a finite number"),
    (r"^[-\u2212\u2013(]|-$", "is negative"),
    (r"(?i)^[0-9.]+e[-+]?[0-9]+$", "has an exponent"),
    (r"(?![0-9])\d", "has digits other than 0 to 9"),
    (r",", "is ambiguous: a comma marks thousands in some countries and decimals in others"),
    (r"[0-9][\s_'\u2019][0-9]|\..*\.", "has marks between its digits"),
    (r"[$¢£¥€₹]", "has a currency sign"),
)


class AmountError(ValueError):
    """An amount or a currency cannot be used. The message has the cause, and `hint` the next step."""

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


def parse_currency(text: str) -> str:
    code = text.strip().upper()
    if code not in _DECIMALS or not text.isascii():
        raise AmountError(
            f"{text[:_LONGEST]!r} is not a currency", hint="Give an ISO 4217 code, such as USD, EUR or JPY."
        )
    return code


def fine(currency: str) -> str:
    """The currency's finer unit, for credit. The books treat it as a currency of its own."""
    return coarse(currency) + _FINE


def coarse(currency: str) -> str:
    """The ISO 4217 code of a currency, or of its finer unit."""
    return currency.removesuffix(_FINE)


def decimals(currency: str) -> int:
    if (code := coarse(currency)) not in _DECIMALS:
        raise AmountError(f"{currency[:_LONGEST]!r} is not a currency", hint="Use an ISO 4217 code.")
    return _DECIMALS[code] + (FINE_DIGITS if code != currency else 0)


def parse_number(text: object) -> Fraction:
    """A plain decimal that is not negative, at any precision: for rates and shares."""
    if not isinstance(text, str):
        raise AmountError(
            f"{text!r} is not text, so it may not be exact", hint='Put it in quotes, like "0.25".'
        )
    if len(text := text.strip()) > _LONGEST:
        raise AmountError(f"an amount has at most {_LONGEST} characters", hint="Give a shorter one.")
    if re.fullmatch(_PLAIN, text):
        return Fraction(text)
    cause = next((cause for form, cause in _CAUSES if re.search(form, text)), "is not a number")
    raise AmountError(
        f"{text!r} {cause}", hint="Write digits alone, with a point before any decimals, like 1000 or 0.25."
    )


class Amount(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """`Amount(25, "USD")` is 0.25 USD. Sums and comparisons refuse to mix currencies."""

    units: int
    currency: str

    def __post_init__(self) -> None:
        if type(self.units) is not int:
            raise AmountError(f"{self.units!r} is not a whole number of units")
        decimals(self.currency)

    @classmethod
    def parse(cls, text: object, currency: str) -> "Amount":
        """Never negative, and never rounded. A typed currency goes through `parse_currency` first."""
        places = decimals(currency)
        units, shown = parse_number(text) * 10**places, str(text).strip()
        if units.denominator != 1:
            raise AmountError(
                f"{shown!r} is too precise: {coarse(currency)} has {places or 'no'} decimals",
                hint=f"Give a multiple of {cls(1, currency).decimal}.",
            )
        if places < 3 and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", shown):
            raise AmountError(
                f"{shown!r} is ambiguous: {currency} has {places or 'no'} decimals, "
                "so the point may mark thousands",
                hint=f"Write {cls(int(units), currency).decimal} or {shown.replace('.', '')}.",
            )
        if units > MOST_UNITS:
            raise AmountError(f"{shown!r} is too large", hint=f"The most is {cls(MOST_UNITS, currency)}.")
        return cls(int(units), currency)

    @property
    def decimal(self) -> str:
        """With all of the currency's decimals, and without its code."""
        places = decimals(self.currency)
        whole, part = divmod(abs(self.units), 10**places)
        return f"{'-' * (self.units < 0)}{whole}" + (f".{part:0{places}}" if places else "")

    @property
    def typed(self) -> str:
        """As a command takes it."""
        return f"{self.decimal} {self.currency}"

    def __str__(self) -> str:
        return f"{self.decimal} {coarse(self.currency)}"

    def _units_of(self, other: "Amount") -> int:
        if other.currency != self.currency:
            raise AmountError(f"{self.currency} and {other.currency} cannot be mixed")
        return other.units

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.units + self._units_of(other), self.currency)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.units - self._units_of(other), self.currency)

    def __neg__(self) -> "Amount":
        return Amount(-self.units, self.currency)

    def __lt__(self, other: "Amount") -> bool:
        return self.units < self._units_of(other)

    def __le__(self, other: "Amount") -> bool:
        return self.units <= self._units_of(other)
