"""Finds what a rule grants to a command."""

import glob
import os
import re
import shlex
from collections.abc import Sequence

from msgspec import Struct

from interlock.gate.rules.policies import context_at
from interlock.gate.running.request import Request
from interlock.model.change import is_within
from interlock.model.effect import Effect
from interlock.policy.terms import Terms
from interlock.sandbox.confine import Exit, Loans, find_program
from interlock.sandbox.git.layout import common_dir, git_dir_in
from interlock.sandbox.proxy.variables import ssh_option

_SSH_STARTS = r"-[46AaCfNnqrTtv]*[FIS].*|(?i:(-\w*o)?\s*(\w+command|\w+provider|include|match)[=\s].*)"
_STARTS_ANOTHER = {
    "git": r"--(rece|upl|exe|templ|config)[\w-]*(=.*)?|ext::.*",
    "git clone": r"-[a-z]*[uc].*|--(u|t|co)[\w-]*(=.*)?",
    "git ls-remote": r"--u[\w-]*(=.*)?",
    "git push": r"--e[xec]*(=.*)?",
    "git rebase": r"-[a-z]*x.*|--ex(=.*)?",
    "git submodule": "foreach",
    "git bisect": "run",
    "rsync": r"-[a-zA-Z]*e.*|--rsh(=.*)?",
    **dict.fromkeys(("ssh", "scp", "sftp"), _SSH_STARTS),
}
"""For the usual holders of a login, the words that have them start a local program of the agent's choice."""


class Grant(Struct, frozen=True, kw_only=True):
    """The program starts without the script's shell, whose aliases and start-up files would share it."""

    argv: Sequence[str]
    cwd: str
    terms: Terms = Terms()
    merges_errors: bool = False
    effects: tuple[Effect, ...] = ()
    """The start of the program, as the rule matched it. Judging this makes an `ask` rule ask."""
    names: tuple[str, ...] = ()
    """For the record."""
    notes: tuple[str, ...] = ()

    @property
    def hosts(self) -> tuple[str, ...] | None:
        """The only hosts that the command may reach. They need no other rule."""
        return self.terms.reach if self.terms.reach or self.holds_credentials else None

    @property
    def holds_credentials(self) -> bool:
        """A file or folder needs lending only because it is hidden. Sockets and devices are no secrets."""
        lent = (path for pattern in self.terms.paths for path in glob.glob(pattern))
        files = (
            path
            for path in lent
            if not is_within(path, "/dev") and (os.path.isfile(path) or os.path.isdir(path))
        )
        return bool(self.terms.variables or self.terms.services) or any(files)


class _WithheldError(Exception):
    pass


def grant_for(request: Request) -> Grant:
    """With no terms, if no rule grants anything to this request. It reads no secret."""
    nothing = Grant(argv=request.argv, cwd=request.place.cwd)
    if request.outlook is not None:
        terms = request.outlook.terms
        names = (*(f"secret {name}" for name in terms.variables.values()), *["hosts"] * bool(terms.reach))
        return Grant(argv=(), cwd=request.place.workspace, terms=terms, names=names)
    if request.dry_run or not request.policy.grants_anything:
        return nothing
    try:
        return _grant(request) or nothing
    except _WithheldError as why:
        return Grant(argv=request.argv, cwd=request.place.cwd, notes=_missed(request, str(why)))


def notes_without_stage(request: Request) -> tuple[str, ...]:
    """What to say at the level `confined`, where a rule can only send a program outside."""
    why = "the level `confined` gives no secret, loan or host. `interlock doctor` says how to get a stage."
    return _missed(request, why, unless_outside=True) or grant_for(request).notes


def _missed(request: Request, why: str, *, unless_outside: bool = False) -> tuple[str, ...]:
    for effect in request.prediction.effects if request.policy.grants_anything else ():
        if effect.kind == "process.exec":
            rule = request.policy.granting(request.action, effect.argv, loosely=True)
            if rule and rule.terms and not (unless_outside and rule.terms.outside):
                return (f"`{effect.argv[0]}` did not get what the rule {rule.id!r} grants: {why}",)
    return ()


def _grant(request: Request) -> Grant | None:
    from interlock.effects.sole import sole_program

    place, policy, action = request.place, request.policy, request.action
    sole = sole_program(action, context_at(place, action.cwd))
    rule = sole and policy.granting(action, sole.argv)
    if not sole or not rule or not rule.terms:
        raise _WithheldError(
            "a grant covers one program alone. Run it by itself, starting with the rule's own words, "
            "with no pipe, redirection, variable or other command (`cd DIR &&` may come first)."
        )
    for effect in sole.effects:
        if effect.kind == "unknown":
            raise _WithheldError(f"it would be shared with {effect.target or 'something unknown'}.")
        # `git -C . push` must not get past a rule that leaves out `git push`.
        respelt = effect.kind == "process.exec" and effect.argv[0] == sole.argv[0]
        if respelt and not policy.granting(action, effect.argv):
            return None
    spelt = {word.text for pattern in rule.command.include for word in pattern.words} if rule.command else ()
    folder, program_name = os.path.split(sole.argv[0])
    for key in (program_name, " ".join((program_name, *sole.argv[1:2]))):
        for word in sole.argv[1:] if key in _STARTS_ANOTHER else ():
            if word not in spelt and re.fullmatch(_STARTS_ANOTHER[key], word, re.DOTALL):
                raise _WithheldError(f"{word.partition('=')[0]} could start another program. Leave it out.")
    for name in sorted(sole.references):
        if name not in rule.terms.variables or any(f"${name}" in w and w not in spelt for w in sole.argv):
            raise _WithheldError(f"its words may hold ${name} only where the rule's own do. Leave it out.")
    cwd = os.path.realpath(sole.cwd)
    if not os.path.isdir(cwd) or not is_within(cwd, place.workspace):
        raise _WithheldError("it must run in a folder of the workspace.")
    if _in_other_repository(cwd, place.workspace):
        raise _WithheldError("this folder is in a repository of its own, whose hooks would share the grant.")
    search = os.path.join(cwd, folder) if folder else place.environment.get("PATH", os.defpath)
    program = find_program(program_name, search, place.workspace)
    if program is None:
        raise _WithheldError("the program must be installed outside the workspace, where no command writes.")
    if request.side_channel is not None:
        os.pwrite(request.side_channel, os.fsencode(cwd) + b"\n", 0)  # as the host's shell would have
    terms = rule.terms
    names = [f"secret {name}" for name in terms.variables.values()] + list(terms.services)
    names += ["outside"] * terms.outside
    told = ", ".join([*names, *terms.paths, *(f"host {host}" for host in terms.reach)])
    argv = (program, *sole.argv[1:])
    if program_name in ("ssh", "scp", "sftp") and terms.reach:
        argv = (program, "-o", ssh_option(), *argv[1:])  # No variable leads these to the proxy.
    return Grant(
        argv=argv if terms.outside else _in_sandbox(argv, sole.references, merge=sole.merges_errors),
        cwd=cwd,
        terms=terms,
        merges_errors=sole.merges_errors,
        effects=(Effect("process.exec", argv=sole.argv, target=f"granted: {told}"),),
        names=(f"rule {rule.id}", *names, *["paths"] * bool(terms.paths), *["hosts"] * bool(terms.reach)),
    )


def _in_other_repository(folder: str, workspace: str) -> bool:
    """Hooks and settings land without a question in a repository under `build` or `node_modules`."""
    while folder != workspace:
        if os.path.lexists(f"{folder}/.git") or os.path.lexists(f"{folder}/HEAD"):
            # A submodule or linked worktree keeps them in the workspace's own git directory.
            ours, theirs = git_dir_in(workspace), git_dir_in(folder)
            return not (ours and theirs and is_within(theirs, common_dir(ours)))
        folder = os.path.dirname(folder)
    return False


def _in_sandbox(argv: tuple[str, ...], references: frozenset[str], *, merge: bool) -> tuple[str, ...]:
    """Variables are filled in inside, since values must stay out of the sandbox's own command line."""
    if not references and not merge:
        return argv
    line = shlex.join(argv)
    for name in references:
        line = re.sub(rf"\${name}\b", r"""'"\g<0>"'""", line)
    return ("/bin/sh", "-c", f"exec {line}{' 2>&1' * merge}")


def search_path(request: Request) -> str:
    """Without what the workspace has a say in, which a granted program would otherwise start."""
    workspace = request.place.workspace
    folders = request.place.environment.get("PATH", os.defpath).split(os.pathsep)
    kept = [
        folder
        for folder in filter(os.path.isabs, folders)
        if not any(is_within(form(folder), workspace) for form in (os.path.normpath, os.path.realpath))
    ]
    return os.pathsep.join(kept) or os.defpath


def loans_for(request: Request, grant: Grant) -> Loans:
    if not grant.names:
        return Loans()
    from interlock.gate.access.loans import gather

    return gather(request, grant, search_path(request))


def advice(request: Request, exit: Exit) -> str | None:
    """The rule to offer, if the command failed for want of one."""
    from interlock.gate.rules.offers import offer

    return offer(request, exit.errors)
