"""A program that the shell starts, judged by its entry in the program tables."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.effects.programs.table import Clause, Program, find_program
from interlock.effects.shell import launchers
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.state import State
from interlock.effects.shell.values import UNKNOWN, Argv, Value, join, texts
from interlock.model.effect import UNKNOWN_TEXT

if TYPE_CHECKING:
    from interlock.effects.shell.interpreter import Shell

_UNLISTED = Program()
_SYSTEM_FOLDERS = frozenset({"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"})
_FINDS_PROGRAM = (
    r"(?:(?:(?:pyenv|rbenv|asdf|mise) )?which|command -v|type -[pP]|xcrun (?:-f|--find)) ([\w.+-]+)"
)
_FINDS_FOLDER = (
    r"(?:p?npm|yarn)(?: -g| global)? (?:bin|root|prefix)(?: -g)?|brew --prefix(?: [\w@.-]+)?|go env GO[A-Z]+"
    r"|poetry env info (?:-p|--path)|pipenv --venv|conda info --base|rustc --print sysroot|pg_config --bindir"
)

HANDLERS = {
    "apply-patch": "patches.apply_patch",
    "cat": "printers.cat",
    "chmod": "contents.chmod",
    "code": "interpreters.interpret",
    "compress": "archives.compress",
    "container": "elsewhere.container",
    "container-sweep": "elsewhere.sweep",
    "copy": "transfers.copy",
    "curl": "network.curl",
    "env": "launchers.env",
    "fd": "listings.fd",
    "find": "find.find",
    "git-apply": "git.apply",
    "git-checkout": "git.checkout",
    "git-clean": "git.clean",
    "git-config": "git_history.config",
    "git-delete-refs": "git_history.delete_refs",
    "git-for-each-submodule": "git_history.for_each_submodule",
    "git-forget": "git_history.forget",
    "git-list": "git.list_files",
    "git-new-work-tree": "git.new_work_tree",
    "git-reset": "git.reset",
    "git-restore": "git.restore",
    "git-rm": "git.remove",
    "git-save": "git.save",
    "git-stash": "git.stash",
    "git-submodule": "git.submodule",
    "grep": "listings.grep",
    "httpie": "network.httpie",
    "kill": "processes.kill",
    "kill-by-name": "processes.kill_by_name",
    "link": "transfers.link",
    "ls": "listings.ls",
    "mkdir": "transfers.mkdir",
    "mktemp": "printers.mktemp",
    "move": "transfers.move",
    "parallel": "runners.parallel",
    "path-part": "printers.path_part",
    "realpath": "printers.realpath",
    "remote-copy": "network.remote_copy",
    "rsync": "archives.rsync",
    "seq": "printers.seq",
    "shell": "launchers.shell",
    "socket": "network.socket",
    "some-lines": "listings.some_lines",
    "tar": "archives.tar",
    "tee": "printers.tee",
    "top-level": "printers.top_level",
    "wget": "network.wget",
    "wipe": "contents.wipe",
    "xargs": "launchers.xargs",
    "zip": "archives.zip_files",
}
"""Functions of this package. Each records the effects that a table cannot state, and returns the output."""


@cache
def _handler(name: str) -> Callable[[Call], Value]:
    module, _, function = HANDLERS[name].rpartition(".")
    found: Callable[[Call], Value] = getattr(import_module(f"{__package__}.{module}"), function)
    return found


def run_program(shell: Shell, words: list[Value], state: State) -> State:
    """Record what a program does, and return the state of the shell that started it."""
    with shell.deeper():
        shell.work.spend(len(words) // 2)
        located = None if words[0].known else _locate(words[0])
        words = [located, *words[1:]] if located else words
        report, argv = shell.report, texts(words)
        folder, name = posixpath.split(argv[0])
        if not (words[0].known or located):
            report.unknown("a program whose name is known only at run time", argv)
        if folder:
            report.mention(words[0], state.cwd)
        call = Call(shell, state, (name, *argv[1:]), words[1:], _entry(shell, name, folder))
        by_name = call.argv
        call, spellings, inert = _descend(call)
        clauses = [] if inert else _clauses(call)
        handler = _handler(call.program.handler) if call.program.handler and not inert else None
        launches = any(clause.run not in (None, "tool") and not clause.place for clause, _ in clauses) or (
            handler is not None and launchers.launches(call)
        )
        # A program outside the system's folders may be anything, so its name must not earn it an allow rule.
        own = {argv} if folder and folder not in _SYSTEM_FOLDERS else set() if launches else set(spellings)
        for spelling in dict.fromkeys([argv, by_name, *spellings]):
            report.execute(spelling, wrapper=spelling not in own)
        outputs = _apply(call, clauses)
        output = handler(call) if handler else join(outputs) if outputs else call.output()
        if not launches:
            _name(call)
        return replace(state, made=call.state.made, committing=call.state.committing, status=None).write(
            output
        )


def _locate(word: Value) -> Value | None:
    """A program of a known name, in a folder that a tool looks up: `$(npm bin)/eslint`, `$(which node)`."""
    if len(word.sources) != 1:
        return None
    line = " ".join(*word.sources)
    if word.text == UNKNOWN_TEXT and (found := re.fullmatch(_FINDS_PROGRAM, line)):
        return Value(f"{UNKNOWN_TEXT}/{found[1]}", word.sources)
    in_folder = word.text.startswith(f"{UNKNOWN_TEXT}/") and UNKNOWN_TEXT not in word.text[1:]
    return word if in_folder and re.fullmatch(_FINDS_FOLDER, line) else None


def _entry(shell: Shell, name: str, folder: str) -> Program:
    found = find_program("init.d" if folder == "/etc/init.d" else name, shell.context.programs)
    if found is None and not folder and name.endswith(("ctl", "-cli")):
        found = find_program("*ctl")
    return found or _UNLISTED


def _descend(call: Call) -> tuple[Call, list[Argv], bool]:
    """Pass the global options and record what the command's form causes.

    Gives the innermost subcommand, the spellings without those options, and whether it does nothing.
    """
    path, inert = call.argv[:1], False
    while True:
        program = call.program
        inert = inert or call.fits(*program.inert)
        if not inert and (program.subcommands is None or not call.operands):
            _cause(call, call)
        for folder in call.values(*program.chdir):
            target = absolute(folder.text, call.state.cwd)
            call.state = replace(call.state, cwd=call.shell.disk.resolve(target) if target else UNKNOWN_TEXT)
        if program.targets:
            targets = [word.text for word in call.operands if "=" not in word.text]
            return call, [(*path, target) for target in targets] or [(*path, *texts(call.words))], inert
        if program.subcommands is None or not call.operands:
            return call, [(*path, *texts(call.words))], inert
        call.check_options()
        _apply(call, _clauses(call))
        _name(call, operands=False)
        name, *rest = call.operands
        path = (*path, name.text)
        entry = program.subcommand(name.text)
        inner = Call(call.shell, call.state, (*path, *texts(rest)), rest, entry or _UNLISTED)
        if program.causes and entry is None and not inert:
            whole = Call(call.shell, call.state, call.argv, call.words, program.flat)
            if name.text == UNKNOWN_TEXT:
                inner.unknown(f"a subcommand of {path[0]} known only at run time")
            if not whole.fits(*program.inert):
                _cause(whole, inner)
        call = inner


def _cause(call: Call, innermost: Call) -> None:
    kinds = [kind for kind, forms in call.program.causes.items() if call.fits(*forms)]
    if kinds and not _only_informs(call):
        for kind in kinds:
            innermost.cause(kind, " ".join(texts(call.operands)))


def _only_informs(call: Call) -> bool:
    """A program that lacks one of these options refuses it, and so does nothing either."""
    short_help = call.argv[-1] == "-h" and call.has("-h") and "-h" not in call.program.spellings
    return short_help or call.fits("--help|--dry-run|--dryrun", "help")


def _clauses(call: Call) -> list[tuple[Clause, list[Value]]]:
    """The clauses that apply, each with its words."""
    return [(clause, words) for clause in call.program.does if (words := _select(clause, call))]


def _select(clause: Clause, call: Call) -> list[Value]:
    if any(names and not call.has(*names) for names in (clause.when, clause.also)) or call.has(
        *clause.unless
    ):
        return []
    if clause.form and not call.fits(clause.form):
        return []
    if clause.start:
        starts = (
            n for n, w in enumerate(call.words) if re.fullmatch(clause.start, w.text.rpartition("/")[2])
        )
        words = call.words[next(starts, len(call.words)) :]
    elif clause.on == "stdin":
        words = [call.state.stdin] if call.state.stdin != UNKNOWN else []
    elif clause.on == "--":
        words = call.rest if call.has("--") else []
    elif clause.on in call.program.spellings:
        words = call.values(clause.on)
    else:
        start, colon, end = clause.on.partition(":")
        stop = int(end) if end else None if colon else int(start) + 1 or None
        words = call.operands[int(start or 0) : stop]
    if clause.matching:
        matches = [(word, re.match(clause.matching, word.text, re.DOTALL)) for word in words]
        words = [replace(word, text=m[1]) if m.lastindex else word for word, m in matches if m]
    return words or ([Value(clause.default)] if clause.default else [])


def _apply(call: Call, clauses: list[tuple[Clause, list[Value]]]) -> list[Value]:
    """Returns the output of each command that is run."""
    outputs = []
    for clause, words in clauses:
        if clause.use:
            for word in words:
                if word.text != "-" or clause.use != "read":
                    call.use(clause.use, word)
        elif clause.run == "tool":
            _delegate(call, words)
        elif clause.run:
            call.check_options()
            outputs.append(_run(call, clause, words))
        elif clause.connect:
            for word in words:
                call.connect(word.text)
        elif clause.query:
            from interlock.effects.shell.queries import judge_queries

            judge_queries(call, clause.query, words)
        elif clause.effect:
            if "--help" in clause.unless or not _only_informs(call):
                call.cause(clause.effect, " ".join(texts(words)))
        else:
            call.unknown(clause.unknown)
    return outputs


def _delegate(call: Call, words: list[Value]) -> None:
    """Judge `manage.py flush` by its own entry. The program that runs is still the `python` before it."""
    name = posixpath.basename(words[0].text)
    if entry := find_program(name, call.shell.context.programs):
        with call.shell.deeper():
            tool = Call(call.shell, call.state, (name, *texts(words[1:])), words[1:], entry)
            tool, _, inert = _descend(tool)
            _apply(tool, [] if inert else _clauses(tool))


def _run(call: Call, clause: Clause, words: list[Value]) -> Value:
    words = words[1:] if words[0].text == "--" and words[1:] else words
    if clause.place:
        from interlock.effects.shell.elsewhere import run_elsewhere

        return run_elsewhere(call, join(words, " ") if clause.run == "script" else words, clause.place)
    if clause.run == "script":
        return call.start_script(join(words, " "), call.state.new_shell())
    if clause.run == "module":
        return call.start([*words[:1], *call.operands], call.state)
    if words[0].text.endswith(".py"):
        # Some runners take a script's bare name for a file in this folder.
        call.shell.report.mention(words[0], call.state.cwd)
    if call.program.assignments:
        return launchers.start_with_assignments(call, words, call.state)
    return call.start(words, call.state)


def _name(call: Call, *, operands: bool = True) -> None:
    """Note the literal words that may be paths."""
    program = call.program
    if program.words == "text":
        return
    skipped = program.text + program.chdir
    values = [value for name, value in call.options if value and name not in skipped]
    for word in values + call.operands if operands else values:
        if word.literal and word.text != "-" and "\n" not in word.text:
            named = operands and program.words == "changed" and word not in call.read
            call.shell.report.mention(word, call.state.cwd, named=named)
