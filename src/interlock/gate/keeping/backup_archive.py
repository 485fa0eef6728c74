"""A backup's file: folders and files, exactly as they were, under a passphrase.

It holds signing keys, and an agent can read most of what its user can, so a file mode would not keep it
private. It also holds the policy, so a changed one must not be restored.

After `MAGIC` and a salt come frames: a length, then one item in MessagePack under AES-GCM, with the frame's
number as the nonce. `_End` is the last.
"""

import hashlib
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from typing import BinaryIO

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from interlock.model.errors import VerificationError
from interlock.sandbox.stage.disk import remove_tree
from interlock.sandbox.stage.entries import enter_folder, entry_of, open_file, permitted

MAGIC = b"interlock backup 1\n"
_SALT_BYTES = 16
_CHUNK = 1 << 20
_MOST_FRAME = 16 * _CHUNK


class _Path(Struct, tag=0, array_like=True):
    name: bytes
    mode: int
    mtime: int
    """In nanoseconds, by which undo tells versions apart."""
    attributes: dict[bytes, bytes]
    device: int
    target: bytes = b""
    """Of a symbolic link."""
    same_as: bytes = b""
    """The earlier name of a hard link."""


class _Data(Struct, tag=1, array_like=True):
    """Of the last file."""

    data: bytes


class _Drop(Struct, tag=2, array_like=True):
    name: bytes


class _End(Struct, tag=3, array_like=True):
    pass


_Item = _Path | _Data | _Drop | _End


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return AESGCM(hashlib.scrypt(typed, salt=salt, n=1 << 16, r=8, p=1, maxmem=1 << 27, dklen=32))


def _attributes(path: str, mode: int) -> dict[bytes, bytes]:
    if sys.platform == "linux" and (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        with suppress(OSError), permitted(path, stat.S_IRUSR):  # not every file system has them
            return {os.fsencode(name): os.getxattr(path, name) for name in os.listxattr(path)}
    return {}


class Packer:
    def __init__(self, file: BinaryIO, passphrase: str) -> None:
        file.write(MAGIC + (salt := os.urandom(_SALT_BYTES)))
        self._file, self._cipher, self._numbers = file, _cipher(passphrase, salt), count()

    def _put(self, item: _Item) -> None:
        frame = self._cipher.encrypt(next(self._numbers).to_bytes(12), msgspec.msgpack.encode(item), MAGIC)
        self._file.write(len(frame).to_bytes(4) + frame)

    def add(self, root: str, top: str, *, but: str = "") -> None:
        """Pack `top`, which lies in `root`, with all below it. The folder `but` is packed empty."""
        linked: dict[int, bytes] = {}
        waiting = [top]
        with ExitStack() as stack:
            while waiting:
                path = f"{root}/{(name := waiting.pop())}"
                with suppress(FileNotFoundError):
                    status = os.lstat(path)
                    self._add_one(path, os.fsencode(name), status, linked)
                    if stat.S_ISDIR(status.st_mode) and name != but:
                        enter_folder(path, entry_of(status), stack)
                        waiting += [f"{name}/{each}" for each in os.listdir(path)]

    def _add_one(self, path: str, name: bytes, status: os.stat_result, linked: dict[int, bytes]) -> None:
        mode = status.st_mode
        item = _Path(name, mode, status.st_mtime_ns, _attributes(path, mode), status.st_rdev)
        if stat.S_ISREG(mode) and status.st_ino not in linked:
            with open_file(path) as file:
                self._put(item)
                while data := file.read(_CHUNK):
                    self._put(_Data(data))
            if status.st_nlink > 1:
                linked[status.st_ino] = name
        elif not stat.S_ISSOCK(mode):
            item.target = os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else b""
            item.same_as = linked.get(status.st_ino, b"")
            self._put(item)

    def drop(self, name: str) -> None:
        """Take back a folder that was packed earlier."""
        self._put(_Drop(os.fsencode(name)))

    def finish(self) -> None:
        self._put(_End())


def _items(file: BinaryIO, passphrase: str) -> Iterator[_Item]:
    if (magic := file.read(len(MAGIC))) != MAGIC:
        if re.fullmatch(rb"interlock backup (\d\n|\d\d)", magic):
            raise VerificationError(
                "this backup has a newer format than this Interlock knows", hint="Upgrade Interlock."
            )
        raise VerificationError(
            "this is no backup that this Interlock can read", hint="Give a file that `ledger backup` wrote."
        )
    cipher, decoder = _cipher(passphrase, file.read(_SALT_BYTES)), msgspec.msgpack.Decoder(_Item)
    for number in count():
        frame = file.read(min(int.from_bytes(file.read(4)), _MOST_FRAME))
        try:
            item = decoder.decode(cipher.decrypt(number.to_bytes(12), frame, MAGIC))
        except InvalidTag:
            if number == 0:
                raise VerificationError(
                    "the passphrase is wrong, or the backup is damaged", hint="Check the passphrase."
                ) from None
            raise VerificationError("the backup was changed or cut short", hint="Use another copy.") from None
        if isinstance(item, _End):
            return
        yield item


def check(file: BinaryIO, passphrase: str) -> None:
    for _ in _items(file, passphrase):
        pass


def unpack(file: BinaryIO, passphrase: str, folder: str) -> None:
    """Into an empty folder. What is there afterwards is whole only if this returns."""
    made: dict[str, _Path] = {}
    path = ""
    for item in _items(file, passphrase):
        if isinstance(item, _Data):
            with open(path, "ab") as target:
                target.write(item.data)
        elif isinstance(item, _Drop):
            remove_tree(dropped := _place(folder, item.name))
            made = {path: each for path, each in made.items() if not f"{path}/".startswith(f"{dropped}/")}
        elif isinstance(item, _Path):
            _make(path := _place(folder, item.name), item, folder)
            made[path] = item
    for path, each in reversed(made.items()):  # a folder's mode may shut out what lies in it
        if not stat.S_ISLNK(each.mode):
            for name, value in each.attributes.items():
                with suppress(OSError):  # some are root's to set
                    os.setxattr(path, name, value)
            os.chmod(path, stat.S_IMODE(each.mode))
        os.utime(path, ns=(each.mtime, each.mtime), follow_symlinks=False)


def _place(folder: str, name: bytes) -> str:
    above, last = os.path.split(path := f"{folder}/{os.fsdecode(name)}")
    if last in ("", ".", "..") or os.path.realpath(above) != above or os.path.islink(path):
        raise VerificationError("the backup names a path outside itself", hint="Do not use it.")
    return path


def _make(path: str, item: _Path, folder: str) -> None:
    if item.same_as:
        os.link(_place(folder, item.same_as), path)
    elif stat.S_ISDIR(item.mode):
        os.mkdir(path, 0o700)
    elif stat.S_ISLNK(item.mode):
        os.symlink(item.target, os.fsencode(path))
    elif stat.S_ISREG(item.mode):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    else:
        os.mknod(path, item.mode, item.device)
