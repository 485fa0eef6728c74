"""Whether drafts would do the same.

Effects say all there is to say of a command that only looks, deletes or makes folders. Of any other they
say too little: `chmod 600` and `chmod 777` both change a file, and two scripts may each have no known
effect at all. There, the programs that run and their words count as effects too.
"""

import posixpath
import re
import shlex
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from interlock.effects.programs.table import families, find_program
from interlock.model.effect import UNKNOWN_TEXT, Effect

_CHANGERS = {
    "rm": "-[frRv]*|--(force|recursive|verbose)?",
    "rmdir": "-v|--(verbose)?",
    "unlink": "--",
    "mkdir": "-[pv]+|--(parents|verbose)?",
}
"""With the flags that add nothing to the effects. `mkdir -m` and `rmdir -p` do."""
_GLUE = frozenset({"cd", "xargs", "echo", "printf", "true", "pwd"})
_EXACT_FIND = frozenset({"-name", "-type", "-delete", "-print", "-print0", "-exec", "-f"})
"""With any other test, such as `-mtime`, the prediction names every file that might be found."""
_RECURSIVE = re.compile("-[a-zA-Z]*[rR]|--r")
_FLAGS = re.compile("-[a-zA-Z]+|--[a-z-]+")
_RIVALS = re.compile("-[finIHLP]|--(force|interactive|no-clobber|(no-)?dereference)")
"""Of these the last one wins, so their order counts."""
_STEERING = re.compile(r"(?<![\w-])\w+=|\|\||(?<![&>|])&(?![&>])|(?<![\w./-])(if|while|until|case|!)\s")
"""A variable, a branch or a job in the background, none of which shows in an effect."""
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")


class Reading(Struct, frozen=True):
    """A command, as far as it can be known without running it."""

    command: str
    effects: tuple[Effect, ...]
    cwd: str
    is_blind: bool = False
    """Its files are on another machine."""

    @property
    def essence(self) -> Hashable:
        """Equal for two commands that agree."""
        runs = [each for each in self.effects if each.kind == "process.exec"]
        others = [each for each in self.effects if each.kind != "process.exec"]
        if self._is_told_by(runs, others) and (told := self._told(runs, others)):
            return told, self._unexpanded
        known = frozenset((each.kind, each.path, each.host, each.target) for each in others)
        return known, tuple(self._plain(each.argv) for each in runs), self._frame(runs), self._unexpanded

    @property
    def _unexpanded(self) -> tuple[str, ...]:
        """Where no glob is expanded, `*.log` and `'*.log'` leave the same word behind."""
        quoted = _QUOTED.findall(self.command) if self.is_blind else []
        return tuple(text.strip("'\"") for text in quoted if re.search(r"[*?\[]", text))

    @property
    def _is_vague(self) -> bool:
        """Some of what it does is in no effect, as is a here-document's text."""
        return "<<" in self.command or any(
            each.kind == "unknown" or UNKNOWN_TEXT in "".join((each.path or "", *each.argv))
            for each in self.effects
        )

    def _is_told_by(self, runs: Sequence[Effect], others: Sequence[Effect]) -> bool:
        if self._is_vague or _STEERING.search(self.command):
            return False
        if len({each.kind for each in others} - {"file.read"}) > 1:  # then their order counts
            return False
        names = [_name(each.argv) for each in runs]
        last = max((at for at, name in enumerate(names) if name in (*_CHANGERS, "find")), default=0)
        if any(families().get(name) == "readers" for name in names[:last]):  # it may decide what follows
            return False
        changing = {(_name(each.argv), *each.argv[1:]) for each in others if each.kind != "file.read"}
        return all(
            each.kind in ("file.read", "file.delete")
            or (each.kind == "file.create" and "folder" in each.traits)
            for each in others
        ) and all(self._is_understood(each.argv, changing) for each in runs)

    def _is_understood(self, argv: tuple[str, ...], changing: set[tuple[str, ...]]) -> bool:
        if (name := _name(argv)) == "find":
            return not self.is_blind and all(word in _EXACT_FIND for word in argv if word.startswith("-"))
        if name in _CHANGERS:  # with no effect, its files were not found, and may be any
            flags = (word for word in argv if word.startswith("-"))
            return (name, *argv[1:]) in changing and all(re.fullmatch(_CHANGERS[name], f) for f in flags)
        return name in _GLUE or families().get(name) == "readers"

    def _told(self, runs: Sequence[Effect], others: Sequence[Effect]) -> frozenset[Hashable]:
        if any(each.kind != "file.read" for each in others):
            return frozenset(
                (each.kind, each.path, self._takes_content(each), self._goes_through(each))
                for each in others
                if each.kind != "file.read" or _name(each.argv) != "find"
            )
        # `df` and `du` read no file that a prediction names, yet they look at different things.
        sources = {
            (name, self._operands(each.argv))
            for each in runs
            if (name := _name(each.argv)) not in _GLUE and not _is_filter(name)
        }
        moves = {("cd", self._operands(each.argv)) for each in runs if sources and each.argv[:1] == ("cd",)}
        return frozenset({*sources, *moves, *(each.path for each in others)})

    def _operands(self, argv: Sequence[str]) -> frozenset[str]:
        words = {posixpath.normpath(posixpath.join(self.cwd, w)) for w in argv[1:] if not _FLAGS.fullmatch(w)}
        return frozenset(words if _name(argv) == "df" or words != {self.cwd} else ())

    def _goes_through(self, effect: Effect) -> bool:
        """Where a path may be a link, `a/` is what it leads to. And `*/` is only the folders."""
        is_deletion = effect.kind == "file.delete"
        return self.is_blind and is_deletion and any(word.endswith(("/", "/.")) for word in effect.argv)

    def _takes_content(self, effect: Effect) -> bool:
        """Where a path may be a folder, `rmdir` is not `rm -r`."""
        may_be_folder = self.is_blind or "folder" in effect.traits
        return may_be_folder and _name(effect.argv) == "rm" and any(map(_RECURSIVE.match, effect.argv))

    def _path_or(self, word: str) -> str:
        path = posixpath.normpath(posixpath.join(self.cwd, word))
        # To `cp` and `rsync`, `a/` and `a/.` are not `a`.
        is_path = not word.endswith(("/", ".")) and any(each.path == path for each in self.effects)
        return path if is_path and ("/" in word or not word.startswith("-")) else word

    def _plain(self, argv: tuple[str, ...]) -> tuple[Hashable, ...]:
        """Without what is only spelling: the way to a path, and the form and order of leading flags."""
        name, words = _name(argv), list(argv[1:])
        program = find_program(name) if families().get(name) in ("readers", "coreutils") else None
        flags: set[str] = set()
        rivals: list[str] = []
        while program and name not in ("find", "chmod") and words and _FLAGS.fullmatch(word := words[0]):
            parts = [word] if word.startswith("--") else [f"-{letter}" for letter in word[1:]]
            if program.single_dash or any(
                each in program.spellings and program.spellings[each].takes for each in parts
            ):
                break
            flags |= set(map(program.option_name, parts))
            rivals += map(program.option_name, filter(_RIVALS.fullmatch, parts))
            del words[0]
        return name, frozenset(flags), tuple(rivals), *map(self._path_or, words)

    def _frame(self, runs: Sequence[Effect]) -> Hashable:
        """What joins the programs, and so decides which run and what each is fed."""
        if not self._is_vague:
            words = {word for each in runs for word in each.argv}
            try:
                return *self._joints(words), *re.findall(r"(?<!\S)\d+[<>]", self.command)
            except ValueError:  # quoting that only bash can read
                pass
        return self.command.strip()

    def _joints(self, words: set[str]) -> Iterator[str]:
        tokens = shlex.shlex(self.command.strip().rstrip(";"), posix=True, punctuation_chars="();<>|&\n")
        tokens.whitespace, tokens.whitespace_split, tokens.commenters = " \t", True, ""
        is_target = False
        for token in tokens:
            if not token.strip(tokens.punctuation_chars):
                yield token.replace("\n", ";")
            elif is_target or token not in words:
                yield self._path_or(token)
            is_target = token.endswith(("<", ">", ">&", ">|"))


def _name(argv: Sequence[str]) -> str:
    """`./rm` is some other program."""
    return re.sub("^(/usr)?/bin/", "", "".join(argv[:1]))


def _is_filter(name: str) -> bool:
    program = find_program(name)
    return name == "tr" or bool(program and any(clause.use == "read" for clause in program.does))


def camps(readings: Sequence[Reading]) -> list[list[int]]:
    """The places of the drafts that agree with each other, the largest camp first."""
    found: dict[Hashable, list[int]] = {}
    for place, reading in enumerate(readings):
        found.setdefault(reading.essence, []).append(place)
    return sorted(found.values(), key=len, reverse=True)
