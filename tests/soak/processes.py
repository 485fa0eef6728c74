"""What /proc says. In the soak's namespace, it shows only processes that the soak has started."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

DAEMON = "interlock.daemon.server"


def running(words=""):
    """The command lines that hold these words, by id. Not the soak itself, nor process 1."""
    assert os.getppid() == 1 and b"disks/$disk" in Path("/proc/1/cmdline").read_bytes()
    found = {}
    for id in {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1, os.getpid()}:
        with suppress(OSError):
            line = Path(f"/proc/{id}/cmdline").read_text().replace("\0", " ")
            if line and words in line:
                found[id] = line
    return found


def outside_sandboxes(words):
    """A sandbox's keeper is a fork, with its parent's command line."""
    found = []
    for id in running(words):
        with suppress(OSError):
            if os.readlink(f"/proc/{id}/ns/user") == os.readlink("/proc/self/ns/user"):
                found.append(id)
    return found


def kill(ids):
    for id in ids:
        with suppress(ProcessLookupError):
            os.kill(id, signal.SIGKILL)


def weigh(ids):
    """The most anonymous memory in KiB, and the most descriptors, that one of them has."""
    memory = descriptors = 0
    for id in ids:
        with suppress(OSError, TypeError):
            memory = max(
                memory, int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{id}/status").read_text())[1])
            )
            descriptors = max(descriptors, len(os.listdir(f"/proc/{id}/fd")))
    return memory, descriptors
