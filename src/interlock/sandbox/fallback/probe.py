"""Finds out which level a workspace can have, by trying."""

import os
from collections.abc import Mapping

from interlock.model.errors import SandboxError
from interlock.sandbox import confine
from interlock.sandbox.confine import Check, Layer, Spec
from interlock.sandbox.fallback import launch
from interlock.sandbox.fallback.rights import Rights, landlock_version

_GIVES_UP = """\
It gives up the stage: commands are asked about by their text, their writes are real at once, and a
snapshot gives `undo`. There is no --dry-run, no local server, and no secret is lent.
To choose it, put this in {policy}:
  [sandbox]
  level = "confined\""""


def _spec(scratch: str, workspace: str, roots: tuple[str, ...], environment: Mapping[str, str]) -> Spec:
    layers = tuple(Layer(root, f"{scratch}/{n}", f"{scratch}/{n}.work") for n, root in enumerate(roots))
    for layer in layers:
        os.makedirs(layer.upper)
        os.makedirs(layer.work)
    variables = {name: environment[name] for name in ("PATH", "HOME") if name in environment}
    kept = f"{scratch}/tmp", f"{scratch}/caches", f"{scratch}/scratch"
    return Spec(("/bin/sh", "-c", ":"), "/", variables, workspace, layers, *kept, scratch, apart=True)


def try_stage(scratch: str, workspace: str, roots: tuple[str, ...], environment: Mapping[str, str]) -> Check:
    """Nothing that earlier commands left takes part, so none of them can bring the level down."""
    try:
        if os.uname().sysname != "Linux":
            raise SandboxError(
                "the sandbox cannot start: only Linux has the namespaces that a stage needs",
                hint="Work in a Linux virtual machine.",
            )
        confine.run(_spec(f"{scratch}/stage", workspace, roots, environment))
    except SandboxError as error:
        return Check("stage", False, str(error), error.hint)
    return Check("stage", True, "this workspace can be staged")


def try_confined(
    scratch: str, workspace: str, roots: tuple[str, ...], environment: Mapping[str, str], policy: str | None
) -> Check:
    """`policy` is the file in which the level has yet to be chosen."""
    try:
        version, spec = landlock_version(), _spec(f"{scratch}/confined", workspace, roots, environment)
        launch.run(spec, Rights(spec, f"{scratch}/private"))
    except SandboxError as error:
        return Check("confined", False, str(error), error.hint)
    lacks = []
    if version is None or version < 4:
        lacks.append("Commands get no network here: that takes Linux 6.7.")
    if version is not None and version < 6:
        lacks.append("Commands can signal your other processes: stopping that takes Linux 6.12.")
    means = f"Landlock {version} or later" if version else "Seatbelt (untested)"
    choice = [_GIVES_UP.format(policy=policy)] if policy else []
    return Check(
        "confined", True, f"{'available' if policy else 'chosen'}, with {means}", "\n".join(lacks + choice)
    )
