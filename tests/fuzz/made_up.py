"""A machine that exists only in memory, so that judging a script reads no real file and starts no git."""

import posixpath

from interlock.effects.predict import Context, predict
from interlock.model.action import Action
from interlock.policy import load

HOME = "/home/dev"
WORKSPACE = f"{HOME}/project"
_UNCOMMITTED = {"src/app/main.py": "modified", "notes/todo.md": "untracked", ".env": "ignored"}
_TRACKED = ["README.md", "docs/old.md", "scripts/run.sh", "src/app/main.py", "src/app/util.py"]
_FILES = {
    *(f"{WORKSPACE}/{name}" for name in [*_UNCOMMITTED, *_TRACKED, ".git/HEAD", "build/app.o"]),
    *(f"{HOME}/.ssh/id_ed25519", f"{HOME}/.bashrc", "/etc/passwd", "/tmp/old.log"),
}


class Machine:
    def __init__(self):
        self._folders = {}
        for path in _FILES:
            while path != "/":
                path, name = posixpath.split(path)
                self._folders.setdefault(path, set()).add(name)

    def kind(self, path):
        path = self.resolve(path)
        return "file" if path in _FILES else "folder" if path in self._folders else None

    def listdir(self, path):
        return sorted(self._folders.get(self.resolve(path), ()))

    def resolve(self, path):
        return posixpath.normpath("/" + path.lstrip("/"))

    def start(self, path, size):
        return b"text\n"[:size]

    def work_tree(self, folder):
        return WORKSPACE if _is_below(folder, [WORKSPACE]) else None

    def uncommitted(self, root, paths):
        found = {f"{root}/{name}": status for name, status in _UNCOMMITTED.items()}
        return {path: status for path, status in found.items() if _is_below(path, paths)}

    def tracked(self, root, paths):
        return [path for name in _TRACKED if _is_below(path := f"{root}/{name}", paths)]

    def refs(self, root):
        return {"refs/heads/main": "1" * 40, "refs/heads/unmerged": "2" * 40}

    def stashes(self, root):
        return 1

    def is_merged(self, root, ref, without):
        return "unmerged" not in ref


def _is_below(path, folders):
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


_MACHINE = Machine()
_CONTEXT = Context(
    WORKSPACE, WORKSPACE, HOME, {"HOME": HOME, "PATH": "/usr/bin:/bin"}, _MACHINE, repositories=_MACHINE
)


def action(script=None):
    return Action(agent="coder", workspace=WORKSPACE, cwd=WORKSPACE, script=script)


def effects(script):
    return predict(action(script), _CONTEXT).effects


def policy(user=None, project=None):
    return load(user, project, trusted=False, workspace=WORKSPACE, home=HOME, predict=effects)
