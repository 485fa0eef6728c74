"""Git's commands that move or discard what is in the work tree, the index and the stashes."""

import posixpath
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from interlock.effects.shell import patterns
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import above, absolute, known_folder, normalise
from interlock.effects.shell.losses import COMMITS, FILES, INDEX, Content, Step, Test
from interlock.effects.shell.removals import LISTED, Removals
from interlock.effects.shell.selections import Selection, pathspecs
from interlock.effects.shell.values import Value, texts
from interlock.formats.git_settings import runs_program
from interlock.model.effect import UNKNOWN_TEXT
from interlock.model.errors import StageError

_DISCARDS = ("drop", "clear")


class Repository:
    """The repository that one git command works in."""

    def __init__(self, call: Call, removals: Removals, cwd: str, root: str) -> None:
        self.call = call
        self.removals = removals
        self.facts = removals.repositories
        self.cwd = cwd
        self.root = root
        self.everything = Selection((root,))

    def select(self, words: Sequence[Value]) -> Selection:
        if self.call.has("--pathspec-from-file"):
            return self.everything
        expanded = [each.text for word in words for each in self.removals.expand(word)]
        return pathspecs(expanded, self.cwd, self.root) if expanded or not words else Selection(())

    def copy(self, area: str, to: str, selection: Selection, test: Test | None = None) -> None:
        self.removals.losses.add(Step(area, selection, test, to, argv=self.call.argv))

    def drop(
        self, area: str, selection: Selection, test: Test | None = None, kind: str = "file.modify"
    ) -> None:
        self.removals.losses.add(Step(area, selection, test, kind=kind, argv=self.call.argv))

    def discard(self, selection: Selection, test: Test, kind: str = "file.modify") -> None:
        self.removals.losses.risk_uncommitted(self.root, selection)
        self.drop(FILES, selection, test, kind)

    def reset(self) -> None:
        self.discard(self.everything, is_tracked)
        self.drop(INDEX, self.everything)

    def exists(self, word: Value) -> bool:
        disk = self.call.shell.disk
        return disk.kind(disk.entry(posixpath.join(self.cwd, word.text))) is not None


def is_tracked(content: Content, path: str) -> bool:
    return content.tracked


def with_repository(call: Call, work: Callable[[Repository], None], *, destroys: bool) -> Value:
    """A command that `destroys` in a repository that cannot be seen is taken to lose something."""
    shell = call.shell
    report, removals = shell.report, shell.report.removals
    if shell.context.staged:
        return call.output()
    if not call.state.cwd.startswith("/"):
        if destroys:
            call.unknown("a repository known only at run time")
        return call.output()
    cwd, root = shell.disk.resolve(call.state.cwd), None
    if removals and not removals.new_repositories.isdisjoint(above(cwd)):
        return call.output()
    if removals and (shell.disk.real_kind(cwd) or report.places.is_inside(cwd)):
        root = removals.repositories.work_tree(known_folder(cwd))
    if removals and root:
        try:
            work(Repository(call, removals, cwd, root))
        except StageError as error:
            call.unknown(f"what git would lose, since {error}")
    elif destroys:
        report.touch("file.modify", cwd, call.argv, {"lost"})
    return call.output()


def _around_dashes(call: Call) -> tuple[list[Value], list[Value]]:
    """The operands before and after `--`."""
    after = call.rest if call.has("--") else []
    return call.operands[: len(call.operands) - len(after)], after


def reset(call: Call) -> Value:
    """`reset`, `switch` and `read-tree`."""
    if call.fits("--hard", "--discard-changes", "--reset -u"):
        return with_repository(call, Repository.reset, destroys=True)

    def unstage(repository: Repository) -> None:
        if call.has("--merge"):
            losses = repository.removals.losses
            repository.discard(repository.everything, lambda content, at: losses.is_in(INDEX, content, at))
        paths = [word for word in call.operands if repository.exists(word)]
        repository.drop(INDEX, repository.select(paths) if paths else repository.everything)

    if call.argv[1] != "reset" or call.has("--soft", "--keep"):
        return call.output()
    return with_repository(call, unstage, destroys=False)


def _restore(repository: Repository, paths: list[Value], *, index: bool) -> None:
    call, selection = repository.call, repository.select(paths)
    # Both sides of a conflict are in the index.
    one_side = call.has("--ours", "--theirs", "--merge", "--conflict")
    repository.discard(
        selection, lambda each, _: each.tracked and not (one_side and each.status == "unmerged")
    )
    if index:
        # `checkout` leaves alone the files that its source lacks.
        repository.drop(
            INDEX, selection, lambda each, _: call.argv[1] != "checkout" or each.status != "added"
        )
    else:
        repository.copy(INDEX, FILES, selection)
    plain = [
        word for word in paths if word.known and not patterns.is_wild(word.text) and word.text[:1] != ":"
    ]
    for word in plain:
        path = normalise(posixpath.join(repository.cwd, word.text))
        if repository.exists(word):
            call.use("modify", word)
        elif not one_side and not repository.facts.tracked(repository.root, [path]):
            # Git would refuse the path as things stand, so they will not stand like this.
            call.shell.report.touch("file.modify", path, call.argv, {"lost"})


def _is_path(repository: Repository, word: Value) -> bool:
    """Whether the first operand of `checkout` is a path. Git prefers a branch of that name."""
    if not word.known:
        listers = {("git", "status"), ("git", "diff"), ("git", "ls-files")}
        return word.text.startswith(LISTED) or any(source[:2] in listers for source in word.sources)
    if repository.exists(word) and word.text:
        return word.text[0] == "." or f"refs/heads/{word.text}" not in repository.facts.refs(repository.root)
    folder, _, name = word.text.rpartition("/")
    in_folder = (
        folder and repository.exists(Value(folder.partition("/")[0])) and re.search(r"\.[a-z]+$", name)
    )
    return bool(in_folder) or word.text.startswith(":/") or "*" in word.text


def checkout(call: Call) -> Value:
    before, after = _around_dashes(call)

    def work(repository: Repository) -> None:
        source = bool(before) and (call.has("--") or not _is_path(repository, before[0]))
        paths = before[source:] + after
        if call.has("-b", "--orphan", "--detach") or not (paths or call.has("--pathspec-from-file", "-p")):
            if call.has("-f"):
                repository.reset()
        else:
            _restore(repository, paths, index=source)

    destroys = call.has("-f") or bool(after) or any(word.text == "." for word in before)
    return with_repository(call, work, destroys=destroys)


def restore(call: Call) -> Value:
    """`restore` and `checkout-index`."""
    files = call.has("-f") if call.argv[1] == "checkout-index" else call.has("-W") or not call.has("-S")

    def work(repository: Repository) -> None:
        if files and (call.operands or call.has("-a", "-p", "--stdin", "--pathspec-from-file")):
            _restore(repository, call.operands, index=call.has("-S"))
        elif call.has("-S") and all(word.known for word in call.operands):
            repository.drop(INDEX, repository.select(call.operands))

    return with_repository(call, work, destroys=files)


def apply(call: Call) -> Value:
    """`git diff | git apply -R`, or `patch -R`, is a reset by other means."""
    diffs = [source for source in call.state.stdin.sources if source[:2] == ("git", "diff")]
    if not diffs or not call.has("-R") or call.operands:
        return call.output()
    return with_repository(call, lambda each: each.discard(each.everything, is_tracked), destroys=True)


def clean(call: Call) -> Value:
    def goes(content: Content, path: str) -> bool:
        ignored = content.status == "ignored"
        chosen = ignored if call.has("-X") else call.has("-x") or not ignored
        reached = call.has("-d") or bool(call.operands) or content.top == content.path
        return chosen and reached and not content.tracked

    def work(repository: Repository) -> None:
        # With -X, a pattern adds to what goes, and only a negated one spares anything.
        spared = [word.text for word in call.values("-e") if word.text.startswith("!") == call.has("-X")]
        names = [text.removeprefix("!").rstrip("/") for text in spared]
        exclusions = [f":/!{name.lstrip('/')}" for name in names]
        exclusions += [f":/!*/{name}" for name in names if "/" not in name]
        selection = repository.select(call.operands)
        excluded = selection.excluded + pathspecs(exclusions, repository.cwd, repository.root).excluded
        repository.discard(selection._replace(excluded=excluded), goes, "file.delete")

    return with_repository(call, work, destroys=True)


def remove(call: Call) -> Value:
    def work(repository: Repository) -> None:
        selection = repository.select(call.operands)
        if not call.has("--cached"):
            tracked = repository.facts.tracked(repository.root, selection.scopes(repository.root))
            for path in filter(selection.has, tracked):
                call.shell.report.touch("file.delete", path, call.argv, set())
            # Without force, git refuses to remove what is not committed.
            if call.has("-f"):
                repository.discard(selection, is_tracked, "file.delete")
        repository.drop(INDEX, selection)

    return with_repository(call, work, destroys=call.has("-f") and not call.has("--cached"))


def save(call: Call) -> Value:
    """`add` and `commit`. Only what is sure to be saved counts."""
    commits = call.argv[1] == "commit"

    def is_added(content: Content, path: str) -> bool:
        new = not commits and not call.has("-u") and (content.status != "ignored" or call.has("-f"))
        return (content.tracked or new) and content.status != "assumed"

    def work(repository: Repository) -> None:
        known = [word for word in call.operands if word.known]
        selection = repository.select(known) if known else repository.everything
        if known or (not call.operands and call.has("-a", "-A", "-u")):
            repository.copy(FILES, COMMITS if commits else INDEX, selection, is_added)
        if commits and (known or not call.operands):
            repository.copy(INDEX, COMMITS, selection)
            call.state = replace(call.state, committing=frozenset([call.argv]))

    return with_repository(call, work, destroys=False)


def _push_stash(repository: Repository, paths: list[Value]) -> None:
    call, stashes = repository.call, repository.removals.stashes.setdefault(repository.root, [])
    losses = repository.removals.losses

    def goes(content: Content, path: str) -> bool:
        if content.status == "assumed":
            return False
        if call.has("-S"):
            return losses.is_in(INDEX, content, path)
        return content.tracked or call.has("-a") or (call.has("-u") and content.status != "ignored")

    known = [word for word in paths if word.known]
    selection = repository.select(known) if known else Selection(()) if paths else repository.everything
    area = f"stash {losses.steps}"
    stashes.insert(0, (area, selection))
    repository.copy(FILES, area, selection, goes)
    repository.copy(INDEX, area, repository.everything)
    repository.drop(FILES, selection, goes)
    if call.has("-k"):
        repository.copy(INDEX, FILES, selection)
    else:
        repository.drop(INDEX, selection)


def _take_stash(repository: Repository, verb: str, name: str) -> None:
    """Apply or drop a stash, which the script may have made itself."""
    removals, root = repository.removals, repository.root
    own = removals.stashes.get(root, [])
    number = re.fullmatch(r"(?:(?:refs/)?stash@\{)?([0-9]{1,6})\}?", name) if verb != "clear" else None
    # Without a number it may be any of them.
    chosen = own[int(number[1]) :][:1] if number else list(own)
    older = (root, int(number[1]) - len(own)) if number and not chosen else None
    for area, selection in chosen:
        if verb in _DISCARDS:
            removals.losses.risk_uncommitted(root, selection)
        else:
            repository.copy(area, FILES, selection)
        if verb != "apply":
            repository.drop(area, repository.everything, kind="file.delete")
            own.remove((area, selection))
    if older and verb == "apply":
        removals.applied.add(older)
    unsaved = not number or (older and older not in removals.applied)
    if verb in _DISCARDS and unsaved and repository.facts.stashes(root):
        remove_history(repository, "every stash" if verb == "clear" else "a stash")


def stash(call: Call) -> Value:
    before, after = _around_dashes(call)
    first, *rest = before or [Value("push")]
    verb = first.text
    if verb in ("push", "save"):
        paths = rest + after if verb == "push" else []
        return with_repository(call, lambda each: _push_stash(each, paths), destroys=False)
    if verb not in ("pop", "apply", "branch", *_DISCARDS):
        return call.output()
    name = rest[-1].text if rest[verb == "branch" :] else "0"
    return with_repository(call, lambda each: _take_stash(each, verb, name), destroys=verb in _DISCARDS)


def remove_history(repository: Repository, what: str) -> None:
    report, path = repository.call.shell.report, posixpath.join(repository.root, ".git")
    traits = frozenset(report.places.traits(path))
    report.add("git.remove_history", repository.call.argv, path=path, traits=traits, target=what[:200])


def list_files(call: Call) -> Value:
    """`ls-files` and `diff --name-only`. Git is asked for the names only if they are to be destroyed."""
    is_diff = call.argv[1] == "diff"
    plain = call.has("--name-only") if is_diff else not call.has("-s")
    if call.state.stdout is None or not plain or not call.state.cwd.startswith("/"):
        return call.output()

    def work(repository: Repository) -> None:
        repository.removals.listings[call.argv] = lambda: _listed(repository, is_diff)

    with_repository(call, work, destroys=False)
    return call.output(LISTED + ("\0" if call.has("-z") else "\n"))


def _listed(repository: Repository, is_diff: bool) -> list[str]:
    call, root, facts = repository.call, repository.root, repository.facts
    before, paths = _around_dashes(call)
    revisions = [word for word in before if is_diff and not repository.exists(word) and "*" not in word.text]
    paths = paths + [word for word in before if word not in revisions]
    selection = (
        pathspecs(texts(paths), repository.cwd, root) if paths or not is_diff else repository.everything
    )
    scopes = selection.scopes(root)
    only = "".join(texts(call.values("--diff-filter")))
    wanted = {"unmerged"} if only == "U" else {"modified", "staged", "added", "unmerged"}
    if call.has("-o"):
        wanted = (
            {"ignored"}
            if call.has("-i")
            else {"untracked", *["ignored"] * (not call.has("--exclude-standard"))}
        )
        wanted |= {"modified"} if call.has("-m") else set()
    if any(word.text != "HEAD" for word in revisions) or not (is_diff or call.has("-o", "-m", "-d")):
        found = facts.tracked(root, scopes)
    else:
        tops = [path for path, status in facts.uncommitted(root, scopes).items() if status in wanted]
        if only == "D" or (call.has("-d") and not call.has("-m", "-o")):
            found = [path for path in tops if not call.shell.disk.real_kind(path)]
        else:
            found = [file for top in tops for file in repository.removals.losses.files_at(top)]
    return [
        posixpath.relpath(path, root if is_diff else repository.cwd) for path in filter(selection.has, found)
    ]


def submodule(call: Call) -> Value:
    """`update` and `deinit`."""

    def work(outer: Repository) -> None:
        listing = outer.facts.start(f"{outer.root}/.gitmodules", 1 << 20).decode(errors="surrogateescape")
        paths = [
            normalise(f"{outer.root}/{name}") for name in re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", listing)
        ]
        chosen = list(filter(outer.select(call.operands).has, paths))
        for path in chosen:
            if outer.facts.work_tree(path) == path:
                inner = Repository(call, outer.removals, path, path)
                inner.discard(inner.everything, lambda content, _: removes or content.tracked)
        if removes and not chosen:
            call.unknown("a submodule that the repository does not list")

    removes = call.argv[2] == "deinit"
    return with_repository(call, work, destroys=True) if call.has("-f") else call.output()


def new_work_tree(call: Call) -> Value:
    """`clone` and `worktree add`. A later `cd` is not sure to succeed, since either may fail."""
    operands = call.operands
    if call.argv[1] == "worktree" and not call.fits("add"):
        return call.output()
    for setting in call.values("-c"):
        key, equals, value = setting.text.partition("=")
        value = value if equals else "true"
        # A value that is not known may be any of those that make a harmless key run something.
        readings = {value.replace(UNKNOWN_TEXT, each) for each in (UNKNOWN_TEXT, "!")} - {"", "/dev/null"}
        if UNKNOWN_TEXT in key or any(runs_program(key, each) for each in readings):
            call.unknown("a git setting that runs a program")
    name = posixpath.basename(operands[0].text.rstrip("/")).removesuffix(".git") if operands else ""
    folder = operands[1] if operands[1:] else Value(name)
    report, path = call.shell.report, absolute(folder.text, call.state.cwd)
    if name and path and not folder.text.startswith(UNKNOWN_TEXT):
        path = call.shell.disk.resolve(path)
        report.use("make-folder", folder, call.state.cwd, call.argv)
        if report.removals and not call.shell.disk.real_kind(path):
            report.removals.new_repositories.add(path)
    return call.output()
