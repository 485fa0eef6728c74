"""`SKILL.md`. Nothing in it decides what runs, so a break with the Agent Skills convention only warns."""

import os
import re
from typing import Final, NamedTuple

from interlock.skills.reading.files import text_of

_MOST_DESCRIPTION: Final = 1024
_KEYS: Final = {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}
_NAME: Final = r"(?=.{1,64}\Z)[a-z0-9]+(?:-[a-z0-9]+)*"

_MOST_FRONT_MATTER: Final = 16 << 10
_FRONT_MATTER: Final = r"(?ms)\A\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$"


class _Parts(NamedTuple):
    fields: dict[str, object]
    body: str
    fault: str = ""
    """What keeps a coding agent from reading the front matter at all."""

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        return _whole(value).strip() if isinstance(value, str) else ""


def description(folder: str) -> str:
    """That of the front matter, or else the first paragraph, or else the title."""
    parts = _parts(folder)
    if not (text := parts.text("description")):
        paragraphs = re.split(r"\n[ \t]*\n", re.sub(r"(?m)^#.*|^.+\n[=-]{3,}$", "", parts.body).strip())
        text = paragraphs[0] or parts.body.strip().partition("\n")[0].lstrip("#")
    return " ".join(text.split())[:_MOST_DESCRIPTION]


def warnings(folder: str) -> list[str]:
    """Where the file departs from the convention, so that a coding agent may pass it over."""
    name, parts = os.path.basename(os.path.abspath(folder)), _parts(folder)
    if parts.fault:
        return [f"SKILL.md: {parts.fault}"]
    metadata, unknown = parts.fields.get("metadata") or {}, sorted(parts.fields.keys() - _KEYS)
    faults = {
        f"write `name: {name}` in the front matter, as the folder is named": parts.text("name") != name,
        "a name has up to 64 lower-case letters and digits, with single hyphens between them": (
            not re.fullmatch(_NAME, name)
        ),
        f"write a `description` of 1 to {_MOST_DESCRIPTION} characters in the front matter": (
            not 0 < len(parts.text("description")) <= _MOST_DESCRIPTION
        ),
        "write `compatibility` as 1 to 500 characters, or leave it out": (
            "compatibility" in parts.fields and not 0 < len(parts.text("compatibility")) <= 500
        ),
        "write `allowed-tools` as one text, with spaces between the tools": (
            not isinstance(parts.fields.get("allowed-tools", ""), str)
        ),
        "write `metadata` as a table whose values are text": (
            not (isinstance(metadata, dict) and all(isinstance(each, str) for each in metadata.values()))
        ),
        f"move {_whole(', '.join(unknown))[:200]} under `metadata`: the convention has no such key": unknown,
    }
    return [f"SKILL.md: {fix}" for fix, applies in faults.items() if applies]


def _parts(folder: str) -> _Parts:
    names = [each for each in ("SKILL.md", "skill.md", "Skill.md") if os.path.lexists(f"{folder}/{each}")]
    text = text_of(folder, (*names, "SKILL.md")[0], "Write in it what the skill does, and when to use it.")
    found = re.match(_FRONT_MATTER, text[:_MOST_FRONT_MATTER])
    if not found:
        return _Parts(
            {}, text, "start it with front matter: `name` and `description`, between two lines of ---"
        )
    import yaml

    try:
        # This loader builds nothing but text, lists and tables.
        loaded = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        loaded = None
    if isinstance(loaded, dict):
        fault = "" if text.startswith("---") else "remove the blank lines before the front matter"
        return _Parts(
            loaded,
            text[found.end() :],
            "give the file this name, in capitals" if names[0] == "Skill.md" else fault,
        )
    fault = "the front matter is not a YAML table; put text with a colon in quotes"
    return _Parts(dict(re.findall(r"(?m)^(\w+):(.*)", found[1])), text[found.end() :], fault)


def _whole(text: str) -> str:
    """YAML's escapes can spell halves of characters, which JSON cannot store."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
