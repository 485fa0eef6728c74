"""What a node tells its gateway of itself."""

import tempfile
from collections.abc import Callable

from interlock.fleet.roster import Profile
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.model.report import Isolation
from interlock.sandbox.fallback.probe import try_stage
from interlock.sandbox.stage.disk import remove_tree
from interlock.skills.library.pins import hashes


def _isolation(home: Home, place: Place) -> Isolation:
    chosen = policy_for(home, place).settings.sandbox.level
    scratch = tempfile.mkdtemp(dir=home.path)
    try:
        if try_stage(scratch, place.workspace, place.roots, place.environment).ok:
            return "staged"
    finally:
        remove_tree(scratch)
    return "confined" if chosen == "confined" else "none"


def describer(home: Home, place: Place) -> Callable[[], Profile]:
    """Tries the sandbox once. Skills are looked up at each call."""
    for path in (paths := (place.workspace, place.user_home, place.state)):
        if path != path.encode(errors="replace").decode():
            raise InterlockError(f"a node cannot work with {path}, which is not UTF-8", hint="Rename it.")
    isolation = _isolation(home, place)
    return lambda: Profile(*paths, isolation, hashes(home))
