"""Offers the rule that a failed command lacked."""

import json
import os
import re
import shlex
from collections.abc import Iterator

from interlock.gate.access import network
from interlock.gate.running.request import Request

_SSH = r"(?i)permission denied \(.*publickey|host key verification failed|your authentication agent"
_LOGIN = r"could not read (?:Username|Password) for '\w+://(?:[^'@]*@)?([\w.-]+)"
_LOCAL_REMOTE = r"(?s)unable to create temporary object directory.*refs to '(?:[./]|file:)"
_DAEMON = r"(?i)(?:cannot|failed to|trying to) connect to the docker (?:daemon|api)|cannot connect to podman"
_GH = r"gh auth login|GH_TOKEN|\.config/gh\b"
_SIGNING = r"(?i)gpg failed to sign|signing failed|gpg: .*no secret key"
_SSH_SIGNING = r"(?i)couldn't (?:load public key|get agent socket|find key in agent)"
_GPU = (
    r"(?i)couldn't communicate with the nvidia driver|no cuda(?:-capable device| gpus)|found no nvidia driver"
    r"|CUDA_ERROR_NO_DEVICE|failed to initialize nvml|no hip gpus|unable to open /dev/kfd"
)
_GPU_DEVICES = {"/dev/nvidiactl": ["/dev/nvidia*"], "/dev/kfd": ["/dev/kfd", "/dev/dri"]}
_SIGNERS = ("commit", "tag", "merge", "rebase", "cherry-pick", "revert")
_TRANSFERS = ("push", "pull", "fetch", "clone", "ls-remote", "submodule", "lfs")


def offer(request: Request, errors: str) -> str | None:
    effects = request.prediction.effects
    started = [each.argv for each in effects if each.kind == "process.exec" and "wrapper" not in each.traits]
    if request.dry_run:
        return None
    for argv in reversed(started):
        for length, verdict, terms in _wants(argv, errors, request):
            if request.policy.granting(request.action, argv, loosely=True):
                return None
            words = [os.path.basename(argv[0]), *argv[1:length]]
            id = re.sub(r"\W+", "-", " ".join(words[:3])).strip("-")
            command = re.sub(r"[*?\[]", r"[\g<0>]", shlex.join(words))
            keys = {"id": id, "verdict": verdict, "command": command, **terms}
            lines = ", ".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()
            )
            return (
                f"The sandbox keeps this from working. A person can add a [[rule]] to "
                f"{request.home.path}/policy.toml with these lines: {lines}"
            )
    return None


def _wants(
    argv: tuple[str, ...], errors: str, request: Request
) -> Iterator[tuple[int, str, dict[str, object]]]:
    """How many of its words the rule should name, the verdict, and the grant."""
    program, verb = os.path.basename(argv[0]), "".join(argv[1:2])
    plain = next(
        (n for n, word in enumerate(argv[1:], 1) if not re.fullmatch(r"[a-z][\w-]*", word)), len(argv)
    )
    if program in ("docker", "docker-compose", "podman") and re.search(_DAEMON, errors):
        # Whoever can start a container can mount the whole machine into it.
        verdict = "allow" if verb in ("ps", "images", "logs", "info", "version") else "ask"
        yield min(plain, 3 if verb == "compose" else 2), verdict, {"outside": True}
    elif program == "gh" and verb != "auth" and re.search(_GH, errors):
        reads = "".join(argv[2:3]) in ("list", "view", "status", "checks", "diff")
        yield min(plain, 3), "allow" if reads else "ask", {"outside": True}
    elif program == "git" and argv[1:3] == ("worktree", "add") and "Read-only file system" in errors:
        # Outside, it can write to any folder, and it runs the repository's hooks.
        yield 3, "ask", {"outside": True}
    elif program == "git" and verb == "push" and re.search(_LOCAL_REMOTE, errors):
        yield 2, "ask", {"outside": True}
    elif program == "git" and verb in _SIGNERS and re.search(_SSH_SIGNING, errors):
        yield 2, "allow", {"lend": ["ssh-agent"]}
    elif program == "git" and verb in _SIGNERS and re.search(_SIGNING, errors):
        yield 2, "allow", {"lend": ["gpg-agent"]}
    elif program == "git" and verb in _TRANSFERS and (login := re.search(_LOGIN, errors)):
        yield 2, "allow", {"lend": ["git-credentials"], "reach": [login[1]]}
    elif program in ("ssh", "scp", "sftp", "rsync") or (program == "git" and verb in _TRANSFERS):
        if re.search(f"{_SSH}|Could not resolve hostname|Network is unreachable", errors) and (
            host := _host(argv, errors, request)
        ):
            lent: dict[str, object] = {"lend": ["ssh-agent"], "reach": [host]}
            yield (2, "allow", lent) if program == "git" else (1, "ask", lent)
    elif program not in ("echo", "tail", "head", "tee", "grep", "cat") and re.search(_GPU, errors):
        for device, paths in _GPU_DEVICES.items():
            if os.path.exists(device):
                yield 1 if verb.startswith("-") else 2, "allow", {"lend": paths}


def _host(argv: tuple[str, ...], errors: str, request: Request) -> str | None:
    if said := re.search(r"@([\w.-]+): Permission denied|resolve hostname ([\w.-]+)", errors):
        return said[1] or said[2]
    if reached := network.reached(request.home, request.id):
        return reached[-1]
    return next((each.host for each in request.prediction.effects if each.host and each.argv == argv), None)
