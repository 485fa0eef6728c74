"""Pins and unpins skills. All checks run on the copy, so what was checked is what is stored."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.policy import Policy
from interlock.sandbox.stage.disk import sync
from interlock.skills.library import copies, lineage, pins, signing
from interlock.skills.library.pinned import DriftError, Manifest, Pinned, measure
from interlock.skills.library.tree import Content, check_path, check_size, read_tree
from interlock.skills.skill import Skill, SkillError


class Batch:
    """Made by `adding`. Nothing is pinned before `commit`."""

    def __init__(self, home: Home, policy: Policy, elders: Home) -> None:
        self._home, self._policy, self._elders = home, policy, elders
        self._staged: dict[str, tuple[Pinned, bytes]] = {}

    def stage(
        self, contents: Mapping[str, Content], skill: Skill | None = None, *, name: str = "", origin: str = ""
    ) -> Pinned:
        """Copy and check one skill. Without `skill`, it is read from the copy. Its folder is a draft."""
        from interlock.skills import blueprint, prices, reading

        name = reading.name_of(origin, name or (skill.name if skill else None))
        origin = origin or name
        if name in self._staged:
            raise SkillError(f"{origin}: two skills are named {name}", hint="Rename one, or add only one.")
        contents = dict(contents)
        signatures = contents.pop(signing.SIGNATURES, None)
        check_size(origin, len(contents), sum(len(each.data) for each in contents.values()))
        for path in contents:
            check_path(origin, path)
        files = measure(contents)
        signers = signing.signers(origin, name, files, signatures.data) if signatures else ()
        draft = f"{copies.root(self._home)}/draft-{os.urandom(8).hex()}"
        copies.write(draft, contents)
        skill = replace(skill or _read(draft, name, origin), name=name)
        skill = prices.in_currency(skill, self._policy.settings.money.currency)
        skill = replace(skill, ancestors=lineage.trace(skill, self._find))
        manifest = msgspec.json.encode(Manifest(files, skill))
        skill = msgspec.json.decode(manifest, type=Manifest).skill
        blueprint.require(skill)
        pinned = Pinned(name, hashlib.sha256(manifest).hexdigest(), files, draft, skill, signers, origin)
        signing.check_signers(pinned, self._policy)
        self._staged[name] = pinned, manifest
        return pinned

    def commit(self) -> list[Pinned]:
        """Make the copies durable, and then record the pins that are new."""
        home, staged, self._staged = self._home, list(self._staged.values()), {}
        placed = [self._place(pinned) for pinned, _ in staged]
        settled = time.monotonic() + copies.CLOCK_TICK_NS / 1e9
        written = [home.path, copies.root(home)]
        for each in placed:
            written += [
                f"{each.folder}/{path}" for path in (*each.files, *copies.folders_of(each.files), ".")
            ]
        sync(written, [copies.root(home)])
        time.sleep(max(0, settled - time.monotonic()))
        stamped = [replace(each, stamp=copies.stamp_of(each)) for each in placed]
        entries = [
            pins.pin_entry(pinned, manifest)
            for pinned, (_, manifest) in zip(stamped, staged, strict=True)
            if pinned != pins.find_if_sound(home, pinned.name)
        ]
        home.ledger.write_all(entries)
        return stamped

    def _find(self, name: str) -> Skill:
        return (self._staged[name][0] if name in self._staged else pins.find(self._elders, name)).skill

    def _place(self, draft: Pinned) -> Pinned:
        pinned = replace(draft, folder=f"{copies.root(self._home)}/{draft.hash}")
        if os.path.lexists(pinned.folder):
            with suppress(DriftError):
                copies.verify(pinned, thorough=True)
                return pinned
            # Only moved aside, since a run may still have it mounted.
            os.rename(pinned.folder, f"{pinned.folder}-{os.urandom(8).hex()}")
        os.rename(draft.folder, pinned.folder)
        return pinned


def _read(draft: str, name: str, origin: str) -> Skill:
    from interlock.skills import reading

    try:
        return reading.read(draft, name)
    except InterlockError as error:
        message, hint = (text.replace(draft, origin) for text in (str(error), error.hint))
        raise SkillError(message, hint=hint) from None


@contextmanager
def _changing(home: Home) -> Iterator[None]:
    """One process at a time, so whatever draft is left afterwards is no one's."""
    pins.table(home)
    try:
        with home.locked("the library"), home.switches.changing():
            os.makedirs(copies.root(home), 0o700, exist_ok=True)
            try:
                yield
            finally:
                copies.sweep(home, set(pins.hashes(home).values()))
    except OSError as error:
        hint = "Check the free space and the permissions there."
        raise InterlockError(f"cannot change {copies.root(home)}: {error.strerror}", hint=hint) from error


@contextmanager
def adding(home: Home, place: Place, elders: Home | None = None) -> Iterator[Batch]:
    """`elders` is the home in which ancestors are pinned, if that is another."""
    policy = policy_for(home, place)
    with _changing(home):
        yield Batch(home, policy, elders or home)


def add(
    home: Home,
    place: Place,
    folder: str | os.PathLike[str],
    skill: Skill | None = None,
    name: str | None = None,
    elders: Home | None = None,
) -> Pinned:
    folder = os.path.abspath(os.path.join(place.cwd, folder))
    contents = read_tree(folder)
    with adding(home, place, elders) as batch:
        batch.stage(contents, skill, name=name or "", origin=folder)
        return batch.commit()[0]


def remove(home: Home, *names: str) -> None:
    """If one of them is not pinned, none is removed."""
    with _changing(home):
        home.ledger.write_all([pins.unpin_entry(home, name) for name in dict.fromkeys(names)])
