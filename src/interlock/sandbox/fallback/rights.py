"""What a command may reach, as Landlock and Seatbelt take it: a list of grants, with no exceptions."""

import fcntl
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from interlock.model.change import is_within
from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bpf, environment, linux
from interlock.sandbox.confine.plan import Access, Plan, Shared
from interlock.sandbox.confine.spec import Spec
from interlock.sandbox.fallback import calls
from interlock.sandbox.stage import disk
from interlock.sandbox.stage.veil import is_among

_LINUX = sys.platform == "linux"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_CACHES = """XDG_CACHE_HOME PIP_CACHE_DIR UV_CACHE_DIR npm_config_cache PNPM_HOME YARN_CACHE_FOLDER
    CARGO_HOME GOCACHE GOMODCACHE CCACHE_DIR""".split()
_REGISTRY_SETTINGS = {".npmrc": "npm_config_userconfig", "pip.conf": "PIP_CONFIG_FILE"}


def landlock_version() -> int | None:
    """None on macOS. Raises SandboxError where nothing would be enforced."""
    try:
        import nono_py
    except ImportError as error:
        raise SandboxError(
            "the level `confined` needs the package nono-py, which is not installed",
            hint="It has wheels for Python 3.11 to 3.14 on macOS and glibc Linux: pip install nono-py",
        ) from error
    if not _LINUX and nono_py.is_supported():
        return None
    version = 0
    with suppress(RuntimeError):
        version = int(nono_py.detect_abi().version.lstrip("V"))
    # Before version 3, any file of the user's can be emptied.
    if version < 3 or not bpf.is_supported():
        raise SandboxError(
            "the level `confined` needs Landlock 3 or later, and this machine "
            + (f"has version {version} on {os.uname().machine}" if version else "does not enforce it"),
            hint="Use Linux 6.2 or later on x86_64 or aarch64, with landlock in the kernel's lsm= list; "
            "a container's seccomp profile must allow the landlock calls.",
        )
    return version


class Rights:
    def __init__(self, spec: Spec, private: str) -> None:
        """Of its layers only the roots count, and `private` takes the place of the spec's other folders."""
        self.has_ports = (landlock_version() or 0) >= 4
        plan = Plan(spec)
        roots = [layer.root for layer in spec.layers]
        for path, access in plan.places.items():
            if access in (Access.HIDDEN, Access.INSTALLATION) and any(
                is_within(path, root) for root in roots
            ):
                raise _cannot_protect(path, access)
        is_narrow = plan.elsewhere is Access.UNSHOWN
        if is_narrow and not (_LINUX and all(is_among(root, plan.shown) for root in roots)):
            raise SandboxError(
                "this command may see only the granted paths, and the level `confined` cannot hide others",
                hint="On Linux, grant the whole workspace; `interlock doctor` says how to get a stage.",
            )
        folders = {name: f"{private}/{name.lower()}" for name in ("TMPDIR", *_CACHES)}
        for folder in folders.values():
            os.makedirs(folder, 0o700, exist_ok=True)
        cargo = spec.environment.get("CARGO_HOME") or f"{spec.environment.get('HOME')}/.cargo"
        if os.path.isfile(settings := f"{cargo}/config.toml"):
            with suppress(FileExistsError):
                os.symlink(settings, f"{folders['CARGO_HOME']}/config.toml")
        self.variables = environment.inside(spec, plan) | folders
        self.variables.pop("npm_config_store_dir", None)  # It would win over PNPM_HOME.
        self._writable = [*roots, *folders.values(), *_DEVICES]
        # /dev holds the user's other terminals.
        closed = {"/dev"} | {
            path
            for path, access in plan.places.items()
            if isinstance(access, Access) and access not in (Access.READ_ONLY, Access.INSTALLATION)
        }
        closed |= {
            path for path, each in plan.places.items() if isinstance(each, Shared) and not each.shows_host
        }
        tops = {"/proc" if is_narrow else "/", *plan.places} - closed
        self._readable = {path for top in tops for path in _around(top, closed)}
        # A stage shows these files without their logins. Here only a variable can lead to such a copy.
        for path, content in plan.contents.items():
            if variable := _REGISTRY_SETTINGS.get(os.path.basename(path)):
                copy = f"{private}/{hashlib.sha256(content).hexdigest()[:16]}"
                if not os.path.exists(copy):
                    disk.write_durably(copy, content)
                self.variables[variable] = copy
                self._readable.add(copy)

    def impose(self, port: int | None) -> None:
        """On this process, for good. `port` is the one to which it may connect."""
        import nono_py
        from nono_py import AccessMode

        grants = [(path, AccessMode.READ) for path in self._readable]
        grants += [(path, AccessMode.READ_WRITE) for path in self._writable]
        # So that /dev/stdout and its like can be opened, for what the caller opened them for.
        modes = {os.O_RDONLY: AccessMode.READ, os.O_WRONLY: AccessMode.WRITE}
        for stream in range(3) if _LINUX else ():
            with suppress(OSError):
                if stat.S_ISREG(os.fstat(stream).st_mode) or os.isatty(stream):
                    mode = modes.get(fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_ACCMODE, AccessMode.READ_WRITE)
                    grants.append((linux.fd_path(stream), mode))
        while True:
            rights, granted = nono_py.CapabilitySet(), []
            for path, mode in grants:
                # What cannot be granted stays out of reach.
                with suppress(OSError, ValueError):
                    (rights.allow_path if os.path.isdir(path) else rights.allow_file)(path, mode)
                    granted.append((path, mode))
            rights.block_network()
            if port is not None:
                rights.allow_tcp_connect_port(port)
            try:
                (nono_py.apply_seccomp if _LINUX else nono_py.apply)(rights)
                break
            except RuntimeError:
                # The library opens each path only now, and another program may have removed one since.
                if len(grants := [each for each in granted if os.path.exists(each[0])]) == len(granted):
                    raise
        if _LINUX:
            calls.refuse()
            _drop_capabilities()
        try:
            os.listdir("/dev")
        except PermissionError:
            return
        raise SandboxError("the kernel took the rules, but does not enforce them")


def _around(top: str, closed: set[str]) -> Iterator[str]:
    """The fewest paths that cover all of `top` but what is closed. A folder on the way cannot be listed."""
    if not any(is_within(path, top) for path in closed):
        yield top
    elif top not in closed:
        beneath = {path for path in closed if is_within(path, top)}
        with suppress(OSError), os.scandir(top) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from _around(entry.path, beneath)


def _drop_capabilities() -> None:
    """Root keeps its rights over files. With the others it could make a device node for a whole disk."""
    held = re.findall(rb"CapPrm:\s*(\w+)", linux.read("/proc/self/status"))[0]
    kept = int(held, 16) & linux.FILE_CAPABILITIES
    linux.set_capabilities(kept, kept)


def _cannot_protect(path: str, access: object) -> SandboxError:
    what, hint = "is to be hidden", "move it out of the workspace, or change `hide` or `reveal` in [sandbox]"
    if access is Access.INSTALLATION:
        what, hint = "is Interlock's own", "install Interlock outside the workspace, with pipx for example"
    return SandboxError(
        f"{path} {what}, and at the level `confined` all of the workspace is open to a command", hint=hint
    )
