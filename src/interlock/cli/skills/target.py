"""What SKILL[/PATHWAY] names, for the commands that take a pinned skill or a folder."""

import os

from msgspec import Struct

from interlock.cli.home import open_home
from interlock.cli.terminal import say, visible
from interlock.skills import library
from interlock.skills.skill import Skill


class Target(Struct, frozen=True):
    source: library.Pinned | str
    """A pin, or else a folder."""
    pathway: str | None = None

    def read(self) -> Skill:
        """A pin is checked against its files, and a folder as `skill add` would read it."""
        if isinstance(self.source, library.Pinned):
            library.verify(self.source)
            skill = self.source.skill
        else:
            from interlock.skills import reading

            skill = reading.read(self.source)
            library.read_tree(self.source)
        if self.pathway is not None:
            skill.pathway(self.pathway)
        return skill


def find(text: str) -> Target:
    """A pin comes first, since it is what runs, and an agent can put a folder of its name here."""
    name, _, pathway = text.partition("/")
    if name and not name.startswith(".") and "/" not in pathway and not text.endswith("/"):
        try:
            pinned = library.find(open_home()[0], name)
        except library.UnknownSkillError:
            if not os.path.isdir(name):
                raise
        else:
            if library.is_skill(name) or library.is_skill(text):
                say(visible(f"using the pinned {name}. For the folder, write ./{text}"))
            return Target(pinned, pathway or None)
    folder, _, pathway = text.rpartition("/")
    if folder and pathway and library.is_skill(folder) and not library.is_skill(text):
        return Target(folder, pathway)
    return Target(text)
