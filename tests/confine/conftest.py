import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from confine.box import Box


def _box_in(parent):
    root = Path(tempfile.mkdtemp(prefix="interlock-test-", dir=parent)).resolve()
    yield Box(root)
    # An overlay leaves a folder with no permissions in its work folder.
    subprocess.run(["chmod", "-R", "u+rwX", root], check=True)
    subprocess.run(["rm", "-rf", root], check=True)


@pytest.fixture
def box():
    yield from _box_in("/tmp")


@pytest.fixture(params=["/tmp", "~"])
def anywhere(request):
    """A box under /tmp, which is private in the sandbox, and one where the host is read-only."""
    parent = os.path.expanduser(request.param)
    if not os.access(parent, os.W_OK):
        pytest.skip(f"{parent} is not writable")
    yield from _box_in(parent)
