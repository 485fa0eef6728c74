"""Chooses the level `confined`, where no stage can be had. Staged runs import nothing else of it."""

import sys
import tempfile

from interlock.gate.running.request import Request
from interlock.model.errors import InterlockError, SandboxError
from interlock.model.report import Report
from interlock.sandbox.stage.disk import remove_tree


def run_if_fallback(request: Request) -> Report | None:
    chosen = request.policy.settings.sandbox.level == "confined"
    if not chosen and sys.platform == "linux":
        return None
    from interlock.gate.running import confined
    from interlock.sandbox.fallback.probe import try_stage

    place = request.place
    scratch = tempfile.mkdtemp(dir=request.home.path)
    try:
        stage = try_stage(scratch, place.workspace, place.roots, place.environment)
    finally:
        remove_tree(scratch)
    if stage.ok:
        return None
    if request.job is not None:
        raise SandboxError(
            f"a skill needs a stage, since nothing may land unless its steps and checks pass: {stage.detail}",
            hint=f"The level `confined` cannot hold writes back. {stage.fix}".strip(),
        )
    if not chosen:
        raise with_choice(SandboxError(stage.detail, hint=stage.fix))
    if request.dry_run:
        raise SandboxError(
            "a dry run needs a stage: at the level `confined`, nothing can hold writes back",
            hint="`interlock check` judges a command's text, and `interlock doctor` says how to get a stage.",
        )
    return confined.run(request)


def with_choice(error: InterlockError | OSError) -> InterlockError | OSError:
    """Tell someone who gets no stage that there is another level."""
    if not isinstance(error, SandboxError):
        return error
    choice = 'Where no stage can be had, a person can choose level = "confined": see `interlock doctor`.'
    return SandboxError(str(error), hint=f"{error.hint}\n{choice}".strip())
