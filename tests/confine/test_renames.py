"""Renaming folders that the overlay alone cannot move."""

import errno
import os
import shutil
import subprocess

import pytest
from confine.box import python, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

DESCRIBE = """
import os, stat
def describe(top):
    for folder, folders, files in sorted(os.walk(top)):
        for path in [folder, *(os.path.join(folder, name) for name in sorted(files))]:
            s = os.lstat(path)
            body = stat.S_ISREG(s.st_mode) and (open(path).read(), s.st_nlink)
            link = os.path.islink(path) and os.readlink(path)
            marks = {a: os.getxattr(path, a) for a in os.listxattr(path, follow_symlinks=False)}
            print(os.path.relpath(path, top), s.st_mode, s.st_mtime_ns, body, link, marks)
"""
RENAME = """
import ctypes, sys
libc = ctypes.CDLL(None, use_errno=True)
def rename(old, new, flags=0):
    return libc.renameat2(-100, old.encode(), -100, new.encode(), flags) and ctypes.get_errno()
"""


def bare(argv, cwd):
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=True).stdout


def test_a_folder_moves_with_everything_about_it(anywhere):
    assets = anywhere.workspace / "assets"
    write(assets / "a").chmod(0o750)
    write(assets / "sealed/deep/b")
    (assets / "empty").mkdir()
    os.link(assets / "a", assets / "sealed/same")
    (assets / "link").symlink_to("nowhere")
    os.mkfifo(assets / "pipe")
    for path in (assets, assets / "a"):
        os.setxattr(path, "user.mark", b"1")
    (assets / "sealed").chmod(0o555)
    before = bare(python(DESCRIBE + "describe('assets')"), anywhere.workspace)
    code = DESCRIBE + "os.rename('assets', 'static'); assert os.listdir() == ['static']; describe('static')"
    assert anywhere.output(python(code)) == before
    assert bare(python(DESCRIBE + "describe('assets')"), anywhere.workspace) == before


def test_every_way_to_name_a_folder(box):
    for name in "abcd":
        write(box.workspace / "sub" / name / "file")
    (box.workspace / "via").symlink_to(box.workspace / "sub")
    code = """
import os, threading
os.rename(os.path.abspath('sub/a'), 'a')
os.rename('b', 'b', src_dir_fd=os.open('sub', os.O_RDONLY))
os.rename('via/c/', 'c/')
thread = threading.Thread(target=os.rename, args=('sub/../sub/d', 'd')); thread.start(); thread.join()
print(*[name for name in 'abcd' if os.path.exists(name + '/file')], os.listdir('sub'))
"""
    assert box.output(python(code)) == "a b c d []\n"


@pytest.mark.parametrize(
    ("target", "flags", "error"),
    [
        ("full", 0, errno.ENOTEMPTY),
        ("full", 1, errno.EEXIST),
        ("a/in", 0, errno.EINVAL),
        ("/tmp/x-y", 0, errno.EXDEV),
    ],
)
def test_a_rename_that_must_fail_copies_nothing(box, target, flags, error):
    write(box.workspace / "a/file")
    write(box.workspace / "full/file")
    assert box.output(python(RENAME + f"print(rename('a', {target!r}, {flags}))")) == f"{error}\n"
    assert not os.listdir(box.upper)


def test_a_link_does_not_lead_the_supervisor_outside(anywhere):
    write(anywhere.outside / "real/file")
    (anywhere.workspace / "link").symlink_to(anywhere.outside)
    assert anywhere.output(python(RENAME + "print(rename('link/real', 'link/moved'))")) == f"{errno.EROFS}\n"
    assert os.listdir(anywhere.outside) == ["real"]


def test_a_lift_that_fails_is_rolled_back_and_unhides_nothing(box):
    for name in ("a", "m/n", "sub/secret", "z"):
        write(box.workspace / "top" / name)
    code = (
        RENAME
        + "import os; print(rename('top', 'moved'), flush=True); os.system('find . | sort; cat */sub/secret')"
    )
    listing = [".", "./top", "./top/a", "./top/m", "./top/m/n", "./top/sub", "./top/sub/secret", "./top/z"]
    assert box.output(python(code), hide=("top/sub/secret",)).split() == [str(errno.EXDEV), *listing]


NAMES = st.sampled_from(["a", "b", "a/x", "a/y", "b/x", "a/x/z", "c", "c/x", "a/f", "e"])


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(NAMES, NAMES, st.sampled_from([0, 0, 1, 2])), min_size=8, max_size=20))
def test_renames_and_exchanges_end_as_they_do_bare(box, steps):
    for name in ("a/f", "a/x/g", "a/x/z/h", "b/i", "b/x/j"):
        write(box.workspace / name, name)
    (box.workspace / "e").mkdir(exist_ok=True)
    show = "import os; os.system('export LC_ALL=C; find . | sort; grep -r . | sort')"
    argv = python(RENAME + f"print([rename(*step) for step in {steps}], flush=True); {show}")
    twin = shutil.copytree(box.workspace, box.root / f"twin-{box.runs}")
    assert box.output(argv) == bare(argv, twin)
