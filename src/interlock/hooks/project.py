"""The workspace is the project that the host was started in, wherever the agent has gone since."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from interlock.gate.place import Place


def place_in(project: str, cwd: str, environment: Mapping[str, str]) -> Place:
    place = Place.of(project, environment)
    # A home folder that is itself a repository must not swallow the projects in it.
    too_wide = place.why_read_only and not environment.get("INTERLOCK_WORKSPACE")
    return replace(place, cwd=os.path.realpath(cwd), workspace=place.cwd if too_wide else place.workspace)
