"""Who stands behind whom, as far as the ledger shows: by having registered a name, or by funding it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cache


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
        self._deposited, self._registrars, self._vendors = deposited, registrars, vendors
        self._payees: dict[str, dict[str, int]] = defaultdict(dict)
        for (source, payee), units in paid.items():
            if source != payee:
                self._payees[source][payee] = units
        self._registered: dict[str, list[str]] = defaultdict(list)
        for name, registrar in registrars.items():
            self._registered[registrar].append(name)
        self.owned, self.circle, self.voice = cache(self._owned), cache(self._circle), cache(self._voice)

    def _owned(self, vendor: str) -> set[str]:
        """The vendor, and the names that it has registered, directly or not."""
        names = [vendor]
        for name in names:  # Each has one registrar, so only the vendor can come round again.
            names += (each for each in self._registered.get(name, ()) if each != vendor)
        return set(names)

    def _circle(self, vendor: str) -> set[str]:
        """Those, and each name that the circle has paid as much as was ever deposited for it.

        For any less, a vendor could silence a buyer with a small purchase. A name's earnings are not
        weighed against it, or two puppets could trade their way out.
        """
        circle, given = set(self.owned(vendor)), Counter[str]()
        members = list(circle)
        for member in members:
            payees = self._payees.get(member, {})
            given.update(payees)
            funded = {name for name in payees if given[name] >= self._deposited.get(name, 0)} - circle
            circle |= funded
            members += funded
        return circle

    def _voice(self, buyer: str) -> str:
        """The highest vendor among those who registered it, directly or not. Otherwise the buyer itself.

        An admin that sells nothing registers everybody's agents, and they are not one buyer for that.
        Nor does money join voices, or a vendor could drown the vote of its best customer in its own.
        """
        name, line = buyer, dict[str, None]()
        while name not in line:
            line[name] = None
            name = self._registrars.get(name, name)
        return next((each for each in reversed(line) if each in self._vendors), buyer)
