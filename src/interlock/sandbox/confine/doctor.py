"""Finds out what this machine offers, by using it."""

import os
import sys

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap
from interlock.sandbox.confine.launch import run
from interlock.sandbox.confine.spec import Check, Layer, Spec

_RENAME = "import os; os.rename('folder', 'renamed')"


def diagnose(scratch: str) -> list[Check]:
    """Try the sandbox in `scratch`: an empty folder where stages are kept, which the caller removes."""
    checks: list[Check] = []
    name = "bubblewrap"
    try:
        program = bubblewrap.locate(os.environ.get("PATH", os.defpath), os.getcwd())
        checks.append(Check(name, True, program))
        name = "sandbox"
        staged = _leaves(f"{scratch}/write", program, ["/bin/sh", "-c", ": > made"], "made")
        checks.append(_check(name, staged, "a command's writes are staged"))
        name = "folder renames"
        renamed = _leaves(f"{scratch}/rename", program, [sys.executable, "-Ic", _RENAME], "renamed")
        fix = "the sandbox must be able to read its commands' memory: kernel.yama.ptrace_scope below 3"
        checks.append(_check(name, renamed, "an existing folder can be renamed", fix))
    except SandboxError as error:
        checks.append(Check(name, False, str(error), error.hint))
    return checks


def _check(name: str, ok: bool, fact: str, fix: str = "see the message above") -> Check:
    return Check(name, True, fact) if ok else Check(name, False, f"not true here: {fact}", fix)


def _leaves(folder: str, program: str, argv: list[str], name: str) -> bool:
    """Whether the command succeeds, and what it makes is on the stage and not in the workspace."""
    folder = os.path.abspath(folder)
    workspace, state = f"{folder}/workspace", f"{folder}/state"
    layer = Layer(workspace, f"{state}/upper", f"{state}/work")
    for path in (f"{workspace}/folder", layer.upper, layer.work):
        os.makedirs(path)
    variables = {"PATH": os.path.dirname(program)}
    kept = f"{state}/tmp", f"{state}/caches", f"{state}/scratch"
    status = run(Spec(argv, workspace, variables, workspace, (layer,), *kept, state)).status
    return status == 0 and os.path.exists(f"{layer.upper}/{name}") and os.listdir(workspace) == ["folder"]
