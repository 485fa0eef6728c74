"""Reads a host's JSON. Keys that nobody asks for are ignored, and anything ambiguous is refused."""

from typing import Any, BinaryIO, TypeVar

from interlock.formats import peer_json
from interlock.model.errors import InterlockError, LimitError

_MOST_BYTES = 128 << 20
"""The report of a write can hold the file four times: as asked for, as it was, as it is, and as a patch."""
_T = TypeVar("_T")
_TYPE_NAMES = {str: "text", dict: "an object", list: "a list", bool: "true or false"}


class PayloadError(InterlockError):
    def __init__(self, problem: str) -> None:
        super().__init__(
            f"the host's request cannot be used: {problem}",
            hint="If the host has changed its format, update Interlock.",
        )


class Fields:
    """One JSON object. A field may go by several names, of which only one may be present."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    @classmethod
    def read(cls, stream: BinaryIO) -> "Fields":
        data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise LimitError(
                f"the host's request is larger than {_MOST_BYTES >> 20} MB", hint="Work in smaller pieces."
            )
        return cls.parse(data)

    @classmethod
    def parse(cls, data: bytes | str) -> "Fields":
        try:
            values = peer_json.decode(
                data if isinstance(data, str) else data.decode("utf-8-sig", "surrogatepass")
            )
        except ValueError as error:
            raise PayloadError(f"it is not acceptable JSON ({error})") from None
        if not isinstance(values, dict):
            raise PayloadError("it is not a JSON object")
        return cls(values)

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def get(self, kind: type[_T], *names: str) -> _T | None:
        found = [name for name in names if self.values.get(name) is not None]
        if not found:
            return None
        value = self.values[found[0]]
        if any(self.values[name] != value for name in found[1:]):
            raise PayloadError(f"{' and '.join(found)} disagree")
        if not isinstance(value, kind):
            raise PayloadError(f"{found[0]} must be {_TYPE_NAMES[kind]}")
        return value

    def need(self, kind: type[_T], *names: str) -> _T:
        value = self.get(kind, *names)
        if value is None:
            raise PayloadError(f"{names[0]} is missing")
        return value

    def texts(self, name: str) -> list[str]:
        items = self.get(list, name) or []
        if not all(isinstance(item, str) for item in items):
            raise PayloadError(f"{name} must be a list of text")
        return items

    def inner(self, name: str) -> "Fields":
        return Fields(self.get(dict, name) or {})

    def object_or_text(self, *names: str) -> "Fields":
        """Some hosts give an object as its JSON."""
        value = self.need(object, *names)
        return Fields.parse(value) if isinstance(value, str) else Fields(self.need(dict, *names))
