"""Routes behind the dashboard's catalogue of skills."""

from msgspec import Struct

from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.server.route import OVERSEERS, Name, Routes
from interlock.skills import library, view
from interlock.skills.catalogue import catalogue
from interlock.skills.library import Pinned
from interlock.skills.view import Code, SkillLine, SkillView

routes = Routes()


class SkillLines(Struct):
    skills: list[SkillLine]


class Pins(Struct):
    blocked: list[str]


class WhichFile(Struct, forbid_unknown_fields=True):
    """`hash` is that of the skill as it was shown."""

    path: Name
    hash: Name


@routes("GET", "/v1/library", OVERSEERS)
def list_library(call: Call) -> SkillLines:
    """Name the pinned skills and their pathways."""
    found = library.every(call.home).items()
    return SkillLines(
        [
            view.line(each) if isinstance(each, Pinned) else SkillLine(name, str(each), [])
            for name, each in found
        ]
    )


@routes("GET", "/v1/library/pins", OVERSEERS)
def check_pins(call: Call) -> Pins:
    """Name the skills whose files have drifted from their pins."""
    return Pins([entry.name for entry in catalogue(call.home).skills if entry.drift])


@routes("GET", "/v1/library/skills/{name}", OVERSEERS)
def show_skill(call: Call, name: Name) -> SkillView:
    """Show one skill with its pathways, their diagrams and their last test results."""
    return view.whole(call.home, _find(call, name))


@routes("GET", "/v1/library/skills/{name}/code", OVERSEERS)
def show_skill_code(call: Call, name: Name, query: WhichFile) -> Code:
    """Show the text of one pinned file."""
    pinned = _find(call, name)
    if pinned.hash != query.hash:
        raise RequestError(409, f"{name} has been replaced since it was shown", hint="Look at it again.")
    if query.path not in pinned.files:
        raise RequestError(404, f"{name} has no such file", hint="Give one of the skill's `files`.")
    return view.code(pinned, query.path)


def _find(call: Call, name: str) -> Pinned:
    try:
        return library.find(call.home, name)
    except library.UnknownSkillError as error:
        raise RequestError(404, str(error), hint=error.hint) from None
