"""Judges what steps have left, for a run's checks and a case's expectations alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

import msgspec

from interlock.formats.visible import visible
from interlock.skills import declared
from interlock.skills.patterns import compiled
from interlock.skills.skill import Check

MOST_BYTES: Final = 64 << 20

# Takes a path relative to the workspace and the most bytes to return. It gives None where there is
# nothing, the names in a folder, and never follows a link out of the workspace.
Read = Callable[[str, int], bytes | None]


def failures(
    checks: Iterable[Check], values: Mapping[str, str], read: Read, stdout: bytes = b""
) -> list[str]:
    """Say what does not hold, without quoting any content. Scripts are for the caller to run."""
    found = []
    for check in checks:
        path = declared.path(check.path, values)
        if check.script or path is None:
            continue
        data = read(path, MOST_BYTES + 1 if _needs_content(check) else 1) if check.path else stdout
        found += [f"{path if check.path else 'the output'} {fault}" for fault in _faults(check, data)]
    return list(dict.fromkeys(found))


def _needs_content(check: Check) -> bool:
    return bool(check.contains or check.pattern or check.is_json or check.json is not None)


def _faults(check: Check, data: bytes | None) -> Iterator[str]:
    if data is None or not check.exists:
        if (data is not None) != check.exists:
            yield "is missing" if check.exists else "exists, and should not"
        return
    if check.not_empty and not data:
        yield "is empty"
    if _needs_content(check) and len(data) > MOST_BYTES:
        yield f"is larger than {MOST_BYTES >> 20} MiB, so only a script can check it"
        return
    yield from (f"does not contain `{visible(text)}`" for text in check.contains if text.encode() not in data)
    if check.pattern and not compiled(f"(?m){check.pattern}").search(data.replace(b"\r\n", b"\n")):
        yield f"has no match for `{visible(check.pattern)}`"
    if check.is_json or check.json is not None:
        try:
            value = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError):
            yield "is not JSON"
            return
        if check.json is not None:
            yield from _differences(check.json, value, "$")


def _differences(wanted: object, value: object, where: str) -> Iterator[str]:
    if isinstance(wanted, dict) and isinstance(value, dict):
        for key, inner in wanted.items():
            if key in value:
                yield from _differences(inner, value[key], f"{where}.{key}")
            else:
                yield f"lacks {where}.{key}"
    elif isinstance(wanted, list) and isinstance(value, list):
        for number, (inner, item) in enumerate(zip(wanted, value, strict=False)):
            yield from _differences(inner, item, f"{where}[{number}]")
        if len(value) < len(wanted):
            yield f"lacks {where}[{len(value)}]"
    elif wanted != value or isinstance(wanted, bool) != isinstance(value, bool):
        yield f"does not have {msgspec.json.encode(wanted).decode()} at {where}"
