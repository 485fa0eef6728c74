"""What pinning a skill changes, in lines for a person."""

import difflib
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from interlock.skills import blueprint, describe, prices
from interlock.skills.blueprint import wording
from interlock.skills.library import copies
from interlock.skills.library.pinned import DriftError, Pinned
from interlock.skills.skill import Pathway

_LARGEST_DIFFED: Final = 512 << 10
_MOST_LINES: Final = 5000
"""Past it, the search for a short diff could take minutes."""
_EFFECTS: Final = ("reads", "writes", "produces", "hosts", "secrets", "optional_secrets")


def _facts(pathway: Pathway) -> dict[str, None]:
    """In order. All that bears on what a run may do, but for the code."""
    facts = ["is destructive" if pathway.destructive else "is not destructive"]
    for field in _EFFECTS:
        values = getattr(pathway, field)
        verb = "connects to" if field == "hosts" else "gets the secret" if "secrets" in field else field
        facts += [f"{verb} {value}" for value in (("the whole workspace",) if values is None else values)]
    for name, each in pathway.inputs.items():
        facts.append(f"takes {describe.input_line(name, replace(each, description=''))}")
    facts += [f"makes the folder {path}" for path in pathway.folders]
    facts += [f"sets {name}={value}" for name, value in pathway.environment.items()]
    facts += [f"requires {program}" for program in pathway.requires]
    facts.append(f"runs {', then '.join(step.path for step in pathway.steps)}")
    facts += [f"may take {pathway.timeout:g} seconds"] if pathway.timeout else []
    facts += [f"checks that {describe.sentence(check)}" for check in pathway.checks]
    facts += [f"costs {'; '.join(prices.items(pathway.price))}"] if pathway.price else []
    return dict.fromkeys(facts)


def of_pathways(old: Pinned | None, new: Pinned) -> Iterator[str]:
    """Lines that start with `+` or `-`, under a heading for each pathway that differs."""
    before, after = old.skill.pathways if old else {}, new.skill.pathways
    for name in before | after:
        was, now = (_facts(side[name]) if name in side else {} for side in (before, after))
        if was != now:
            yield f"{new.name}/{name}" + (" (new)" if old and not was else "" if now else " (removed)")
            yield from (f"- {fact}" for fact in was if now and fact not in now)
            yield from (f"+ {fact}" for fact in now if fact not in was)
    was, now = _payees(old), _payees(new)
    if was != now:
        yield f"{new.name}'s royalties"
        yield from (f"- {fact}" for fact in was if fact not in now)
        yield from (f"+ {fact}" for fact in now if fact not in was)
    if old and old.signers != new.signers:
        yield "signers"
        yield from (f"- {key}" for key in old.signers if key not in new.signers)
        yield from (f"+ {key}" for key in new.signers if key not in old.signers)


def _payees(pinned: Pinned | None) -> dict[str, None]:
    lines = describe.lineage(pinned.skill) if pinned else {}
    return {f"{label.removesuffix('s')} {line}": None for label in lines for line in lines[label]}


def of_prices(old: Pinned | None, new: Pinned) -> Iterator[str]:
    """A sentence for each price that is new or differs, which a long diff would bury."""
    before = old.skill.pathways if old else {}
    for name, pathway in new.skill.pathways.items():
        was, now = (
            "; ".join(prices.items(each.price)) if each and each.price else "free"
            for each in (before.get(name), pathway)
        )
        if was != now and name in before:
            yield f"The price of {new.name}/{name} changes. It was {was}. The new one is {now}."
        elif was != now:
            yield f"{new.name}/{name} costs {now}."


def of_assumptions(new: Pinned) -> list[str]:
    """What the blueprint's pass rests on, which whoever pins a skill may never see from `skill check`."""
    outcome = blueprint.check(new.skill)
    lines = [f"  {line}" for line in wording.assumptions(outcome)] if outcome else []
    return [f"{new.name}'s blueprint", *lines] if lines else []


def of_files(old: Pinned, new: Pinned) -> Iterator[str]:
    """A unified diff. The old side is shown only where it still has the pinned bytes."""
    for path in sorted(old.files | new.files):
        was, now = old.files.get(path), new.files.get(path)
        if was == now:
            continue
        yield f"--- {f'a/{path}' if was else '/dev/null'}"
        yield f"+++ {f'b/{path}' if now else '/dev/null'}"
        if now and now.executable != bool(was and was.executable):
            yield f"@@ {'now' if now.executable else 'no longer'} executable @@"
        sizes = [each.size if each else 0 for each in (was, now)]
        if max(sizes) > _LARGEST_DIFFED:
            yield from [_unshown(*sizes)] * (not (was and now and was.sha256 == now.sha256))
            continue
        try:
            before = copies.read(old, path) if was else b""
        except (DriftError, OSError):
            yield "@@ the pinned file has drifted, so all of the new one follows @@"
            before = b""
        yield from _hunks(before, copies.read(new, path) if now else b"")


def _unshown(before: int, after: int) -> str:
    return f"@@ binary or large, so not shown: {before:,} bytes, now {after:,} @@"


def _lines(data: bytes) -> list[str]:
    return data.decode(errors="surrogateescape").removesuffix("\n").split("\n") if data else []


def _hunks(before: bytes, after: bytes) -> Iterator[str]:
    if before == after:
        return
    was, now = _lines(before), _lines(after)
    # A script with a NUL in it still runs, so that alone does not hide a change.
    is_binary = any(b"\0" in data.partition(b"\n")[0] or data.count(b"\0") > 64 for data in (before, after))
    if is_binary:
        yield _unshown(len(before), len(after))
    elif was == now:
        yield "@@ only the last line's end differs @@"
    elif max(len(was), len(now)) > _MOST_LINES:
        yield f"@@ -1,{len(was)} +1,{len(now)} @@"
        yield from (f"{sign}{line}" for sign, lines in (("-", was), ("+", now)) for line in lines)
    else:
        yield from list(difflib.unified_diff(was, now, lineterm=""))[2:]
