"""A sandbox that an idle process builds ahead of time, like the one that it used last.

It is used only if a new one would come out the same: the plan is equal, and every mount and every path that
went into it is still what it was. It has looked at no other file, so it remembers none.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux, paths
from interlock.sandbox.confine.children import Forker, Sandbox
from interlock.sandbox.confine.keeper import Orders, spare_upper
from interlock.sandbox.confine.mounts import Mounts
from interlock.sandbox.confine.plan import Shared
from interlock.sandbox.confine.spec import Layer, Spec
from interlock.sandbox.stage.disk import copy_attributes, remove_tree

_KEPT_SECONDS = 120
_MOUNTS = "/proc/self/mountinfo"


class _Spare:
    def __init__(self, orders: Orders, forker: Forker) -> None:
        mounts = Mounts()
        self._rebuilt = [path for path in mounts.folders_above() if not mounts.is_remote(path)]
        self._facts = self._gather(orders)
        self.circle = orders.plan.workspace, orders.plan.tmp.upper
        self._made, self._mounts = time.monotonic(), linux.read(_MOUNTS)
        self.sandbox = Sandbox(replace(orders, spare=True), forker)

    def _gather(self, orders: Orders) -> object:
        plan = orders.plan
        places = {path: None if isinstance(each, Layer) else each for path, each in plan.places.items()}
        uppers = [each.upper for each in places.values() if isinstance(each, Shared)]
        identities = paths.identities([*places, *uppers, *plan.sources.values(), orders.bubblewrap])
        host = linux.read(_MOUNTS), identities, list(map(_entries, self._rebuilt))
        narrowing = plan.elsewhere, plan.pristine, plan.sources, plan.place_of(plan.cwd)[0]
        made = (plan.links, plan.contents, plan.in_use, plan.state)
        return places, made, host, orders.apart and narrowing

    def adapt(self, orders: Orders, spec: Spec) -> bool:
        """Put its layers in the place of the empty ones that `spec` names, if it fits."""
        self.sandbox.wait_until_ready()
        if self._gather(orders) != self._facts or linux.wait_for([self.sandbox.channel.fd], 0):
            return False
        for layer in spec.layers:
            copy_attributes(
                layer.upper, upper := spare_upper(self.sandbox.folder, os.path.realpath(layer.root))
            )
            os.rename(upper, layer.upper)
        if orders.apart is not None:
            os.rename(f"{self.sandbox.folder}/apart", orders.apart)
        os.rename(self.sandbox.folder, f"{spec.scratch}/spare")
        return True

    def is_old(self) -> bool:
        """It must not keep hold of a disk that the user has unmounted."""
        return time.monotonic() - self._made > _KEPT_SECONDS or linux.read(_MOUNTS) != self._mounts

    def discard(self) -> None:
        with suppress(OSError, SandboxError):
            self.sandbox.wait_until_ready()
            remove_tree(self.sandbox.folder)
        self.sandbox.close()


def _entries(folder: str) -> list[tuple[str, int]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return [(entry.name, entry.inode()) for entry in listing]
    return []


# By whether it is apart. One of each is kept, since an agent takes turns with commands and skills.
_spares: dict[bool, _Spare] = {}
_last: dict[bool, Orders] = {}
_forker: Forker | None = None


def prepare() -> None:
    """For a process that runs many commands to call while it is idle, with /dev/null as its streams."""
    global _forker
    for kind in [kind for kind, spare in _spares.items() if spare.is_old()]:
        _spares.pop(kind).discard()
        _last.pop(kind, None)
        if not _spares:
            _let_go()
    while _last:
        kind, orders = _last.popitem()
        if kind not in _spares:
            with suppress(OSError, SandboxError):
                _forker = _forker or Forker()
                _spares[kind] = _Spare(orders, _forker)


@contextmanager
def woken(spec: Spec) -> Iterator[None]:
    """It gets ready while the plan is worked out. Its holder is the command's, even if it does not fit."""
    spare = _spares.get(kind := spec.private is not None)
    if spare is not None and spare.circle == (spec.workspace, spec.tmp):
        spare.sandbox.begin(spec)
    try:
        yield
    finally:
        # By the next command, what it has seen of the host would be old.
        if spare is not None and _spares.get(kind) is spare:
            _spares.pop(kind).discard()


def sandbox_for(orders: Orders, spec: Spec) -> Sandbox:
    kind = spec.private is not None
    spare = _spares.pop(kind, None)
    _last.pop(kind, None)
    on_loan = spec.loans.files or spec.loans.paths
    is_its_own = on_loan or orders.plan.veils or (not kind and (spec.apart or spec.shown is not None))
    if not (is_its_own or orders.sealed or any(map(os.isatty, range(3)))):
        _last[kind] = orders
    if spare is not None:
        with suppress(OSError, SandboxError):
            if kind in _last and spare.adapt(orders, spec):
                return spare.sandbox
        spare.discard()
        if not spare.sandbox.was_ready:
            _let_go()  # The forker may be what has failed.
    return Sandbox(orders)


def _let_go() -> None:
    global _forker
    while _spares:
        _spares.popitem()[1].sandbox.close()
    if _forker is not None:
        _forker.close()
    _forker = None
    _last.clear()


os.register_at_fork(after_in_child=_let_go)
