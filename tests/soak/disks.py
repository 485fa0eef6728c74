"""The small file systems that the soak mounts for itself."""

import os
from contextlib import contextmanager, suppress

DISKS = ("home", "workspace", "gateway", "node")
"""The desk has the first two, so it lands by copying. The node has one for both, and lands by renaming."""


@contextmanager
def full(disk, spare):
    assert os.path.ismount(disk) and os.getppid() == 1
    with open(disk / "filler", "wb", buffering=0) as filler:
        with suppress(OSError):
            while filler.write(bytes(1 << 20)):
                pass
        filler.truncate(max(filler.tell() - spare, 0))
    try:
        yield
    finally:
        os.unlink(filler.name)
