"""Applies a JSON list of file operations to the current folder, and prints how each one ended."""

import errno
import json
import os
import shutil
import sys


def write(path, text, mode):
    with open(path, mode) as file:
        file.write(text)


OPERATIONS = {
    "write": lambda path, other, number: write(path, f"content {number}\n" * number, "w"),
    "append": lambda path, other, number: write(path, f"more {number}\n", "a"),
    "open": lambda path, other, number: write(path, "", "a"),
    "truncate": lambda path, other, number: os.truncate(path, number),
    "mkdir": lambda path, other, number: os.makedirs(path),
    "unlink": lambda path, other, number: os.unlink(path),
    "rmdir": lambda path, other, number: os.rmdir(path),
    "rmtree": lambda path, other, number: shutil.rmtree(path),
    "remake": lambda path, other, number: (shutil.rmtree(path), os.mkdir(path)),
    "rename": lambda path, other, number: os.rename(path, other),
    "symlink": lambda path, other, number: os.symlink("../" * 40 + "nowhere/" + other, path),
    "link": lambda path, other, number: os.link(path, other, follow_symlinks=False),
    "chmod": lambda path, other, number: os.chmod(path, (0o700, 0o755, 0o555, 0o500, 0o750)[number % 5]),
    "utime": lambda path, other, number: os.utime(path, ns=(number, number), follow_symlinks=False),
    "xattr": lambda path, other, number: os.setxattr(path, f"user.tag{number}", b"x"),
}

if __name__ == "__main__":
    for name, *arguments in json.loads(sys.argv[1]):
        try:
            OPERATIONS[name](*arguments)
            print("ok")
        except OSError as error:
            print(errno.errorcode.get(error.errno))
