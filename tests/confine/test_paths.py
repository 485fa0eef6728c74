"""Following links, against the kernel."""

import os
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.sandbox.confine.paths import RealPaths

LINKS = ("x", "a/x", "a/y", "a/b/y")
PATHS = st.lists(st.sampled_from(["a", "b", "x", "y", "..", ".", ""]), min_size=1, max_size=4).map("/".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.booleans(), PATHS), min_size=4, max_size=4), st.lists(PATHS, min_size=5))
def test_steps_end_at_the_real_path_and_meet_every_link_that_it_needs(targets, paths):
    with tempfile.TemporaryDirectory() as root:
        os.makedirs(f"{root}/a/b")
        for link, (is_absolute, target) in zip(LINKS, targets, strict=True):
            os.symlink(f"{root if is_absolute else '.'}/{target}", f"{root}/{link}")
        real = RealPaths()
        walks = {path: real.steps(path) for path in (f"{root}/{each}" for each in (*paths, *LINKS))}
        for path in filter(os.path.exists, walks):
            assert walks[path][-1] == real(path) == os.path.realpath(path)
            for link in (f"{root}/{each}" for each in LINKS):
                os.rename(link, f"{root}/aside")
                is_needed = not os.path.exists(path)
                os.rename(f"{root}/aside", link)
                assert (link in walks[path]) == is_needed
