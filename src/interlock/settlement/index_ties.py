"""Who stands behind whom, as far as the ledger shows: by having registered a name, or by funding it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping


class Ties:
    """For one currency, so that gifts in a cheap one outweigh nothing in another."""

    def __init__(
        self,
        paid: Mapping[tuple[str, str], int],
        deposited: Mapping[str, int],
        registrars: Mapping[str, str],
        vendors: Collection[str],
    ) -> None:
        """`paid` is what the first of a pair has paid the second. `deposited` came from nobody known."""
        self._income = Counter(deposited)
        self._payees: dict[str, dict[str, int]] = defaultdict(dict)
        for (source, payee), units in paid.items():
            if source != payee and units > 0:
                self._income[payee] += units
                self._payees[source][payee] = units
        self._registered: dict[str, list[str]] = defaultdict(list)
        for name, registrar in registrars.items():
            self._registered[registrar].append(name)
        self._circles: dict[str, set[str]] = {}
        self._registrars, self._vendors = registrars, vendors
        self._voices: dict[str, str] = {}

    def circle(self, vendor: str) -> set[str]:
        """The vendor, and each name that its circle has registered or has given half of all its money.

        With any less than half, a vendor could silence a buyer for the price of a small purchase.
        """
        if vendor not in self._circles:
            members, given = [vendor], Counter[str]()
            circle = self._circles[vendor] = {vendor}
            for member in members:
                payees = self._payees.get(member, {})
                given.update(payees)
                funded = (name for name in payees if 2 * given[name] >= self._income[name])
                joining = {*funded, *self._registered.get(member, ())} - circle
                circle |= joining
                members += joining
        return self._circles[vendor]

    def voice(self, buyer: str) -> str:
        """The highest vendor among those who registered it, directly or not. Otherwise the buyer itself.

        An admin that sells nothing registers everybody's agents, and they are not one buyer for that.
        Nor does money join voices, or a vendor could drown the vote of its best customer in its own.
        """
        if buyer not in self._voices:
            name, line = buyer, dict[str, None]()
            while name not in line:
                line[name] = None
                name = self._registrars.get(name, name)
            self._voices[buyer] = next((each for each in reversed(line) if each in self._vendors), buyer)
        return self._voices[buyer]
