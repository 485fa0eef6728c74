"""Git's commands that remove refs and objects, or that set programs for git to run."""

from msgspec.structs import replace

from interlock.effects.shell.call import Call
from interlock.effects.shell.git import Repository, remove_history, with_repository
from interlock.effects.shell.values import Value, join
from interlock.formats.git_settings import runs_program
from interlock.model.effect import UNKNOWN_TEXT

_PREFIXES = {"branch": "refs/heads/", "tag": "refs/tags/", "update-ref": ""}
_FORCED = {"branch": ("-D !-r", "-d -f !-r"), "tag": ("-d",), "update-ref": ("-d",)}
_FORGETS = {
    "gc": ("--prune=now|all|0*|*second*|*minute*|*hour*",),
    "reflog": ("delete|drop", "expire --expire|--expire-unreachable"),
}
_HARMLESS_EVERYWHERE = ("safe.directory", "init.defaultbranch")


def delete_refs(call: Call) -> Value:
    command = call.argv[1]

    def work(repository: Repository) -> None:
        removed = repository.removals.removed_refs
        words = call.operands[:1] if command == "update-ref" else call.operands
        refs = repository.facts.refs(repository.root)
        removed.update(_PREFIXES[command] + word.text for word in words)
        for word in words:
            ref = _PREFIXES[command] + word.text
            if ref in refs:
                safe = ref != "refs/stash" and repository.facts.is_merged(
                    repository.root, ref, frozenset(removed)
                )
            elif word.known:
                # A branch that is not there yet may hold commits by then. A new tag marks one that is kept.
                safe = command == "tag" or ref.startswith(("refs/remotes/", "refs/original/"))
            else:
                safe = any(
                    source[:2] == ("git", "branch") and "--merged" in source for source in word.sources
                )
            if not safe:
                remove_history(repository, f"the unmerged {command.removeprefix('update-')} {word.text}")

    return with_repository(call, work, destroys=True) if call.fits(*_FORCED[command]) else call.output()


def forget(call: Call) -> Value:
    """Commands that take away what the reflog and unreachable objects could bring back, or rewrite it all."""
    command = call.argv[1] if call.argv[0] == "git" else call.argv[0]
    if command in _FORGETS and not call.fits(*_FORGETS[command]):
        return call.output()
    return with_repository(call, lambda each: remove_history(each, f"what {command} removes"), destroys=True)


def config(call: Call) -> Value:
    words = call.operands[call.fits("set|unset|edit") :]
    unsets = call.has("--unset") or call.fits("unset")
    if call.has("--get") or call.fits("get|list") or not (words[1:] or unsets or call.has("-e")):
        return call.output()
    key, value = join(words[:1]).text, join(words[1:2]).text
    if call.has("--global", "--system", "-f"):
        if key.lower() not in _HARMLESS_EVERYWHERE:
            path = "/etc/gitconfig" if call.has("--system") else f"{call.shell.context.home}/.gitconfig"
            call.use("write", call.value("-f") or Value(path))
    elif UNKNOWN_TEXT in key or runs_program(key, value):

        def work(repository: Repository) -> None:
            path = f"{repository.root}/.git/config"
            call.shell.report.add("git.set_program", call.argv, path=path, target=f"the setting {key[:100]}")

        with_repository(call, work, destroys=False)
    return call.output()


def for_each_submodule(call: Call) -> Value:
    state = replace(call.state, cwd=UNKNOWN_TEXT).new_shell()
    return call.start_script(join(call.operands, " "), replace(state, opaque=True))
