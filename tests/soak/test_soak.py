"""Runs the soak in namespaces of its own, so that it can fill, kill and reach only what it has made."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import make_removable
from soak.disks import DISKS

SECONDS = int(os.environ.get("INTERLOCK_SOAK_SECONDS", 120))
SEED = int(os.environ.get("INTERLOCK_SOAK_SEED", 1))
# The shell stays as process 1, to reap orphans. A node takes no order with under 128 MiB free.
SET_UP = f"""
ip link set lo up
for disk in {" ".join(DISKS)}; do mkdir -p disks/$disk; mount -t tmpfs -o size={160 + SECONDS // 4}m soak disks/$disk; done
unshare --map-user={os.getuid()} --map-group={os.getgid()} "$@" &
wait $!
"""


@pytest.mark.slow
@pytest.mark.timeout(SECONDS * 2 + 900)
def test_mixed_work_survives_kills_full_disks_and_jumping_clocks(tmp_path):
    apart = "unshare --map-root-user --mount --net --pid --mount-proc --kill-child".split()
    start = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); from soak import phases; phases.soak({SEED}, {SECONDS})"
    try:
        done = subprocess.run(
            [*apart, "sh", "-ec", SET_UP, "-", sys.executable, "-uc", start],
            cwd=tmp_path,
            env=os.environ | {"INTERLOCK_TEST_COLD": "1"},
            check=False,
        )
    finally:
        make_removable(tmp_path)
    assert done.returncode == 0, f"the output says why, and {tmp_path} has the logs"
