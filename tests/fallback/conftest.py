import os
import sys

import pytest
from harness import BIN

# As a container's seccomp profile does: no unshare, and no clone of a user namespace.
LAUNCHER = """#!{python} -IS
import ctypes, os, struct, sys
unshare, clone, seccomp = {{"x86_64": (272, 56, 317), "aarch64": (97, 220, 277)}}[os.uname().machine]
allow, refuse, missing = (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001), (6, 0, 0, 0x50026)
code = [(0x20, 0, 0, 0), (0x15, 0, 1, unshare), refuse, (0x15, 0, 1, 435), missing]
if "NO_LANDLOCK" in os.environ:
    code += [(0x15, 0, 1, int(os.environ["NO_LANDLOCK"])), (6, 0, 0, 0x50000 | int(os.environ["ERRNO"]))]
code += [(0x15, 0, 3, clone), (0x20, 0, 0, 16), (0x45, 0, 1, 0x10000000), refuse, allow]
buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.syscall(seccomp, 1, 0, struct.pack("HP", len(code), ctypes.addressof(buffer))) == 0
os.execv("{program}", ["interlock", *sys.argv[1:]])
"""


@pytest.fixture
def denied(project):
    """The project, on a machine that gives Interlock no user namespace."""
    (tools := project.root / "tools").mkdir()
    (tools / "interlock").write_text(LAUNCHER.format(python=sys.executable, program=BIN / "interlock"))
    os.chmod(tools / "interlock", 0o755)
    project.env["PATH"] = f"{tools}:{project.env['PATH']}"
    return project


@pytest.fixture
def confined(denied):
    from interlock.model.errors import SandboxError
    from interlock.sandbox.fallback.rights import landlock_version

    try:
        denied.landlock = landlock_version()
    except SandboxError as error:
        pytest.skip(str(error))
    denied.policy('[sandbox]\nlevel = "confined"\n')
    return denied
