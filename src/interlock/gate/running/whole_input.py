"""Input can be a program, so a command that needs an approval gets only the input that was asked about."""

import hashlib
import hmac
import os
import re
import select
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from interlock.formats.secret_marks import mark_for
from interlock.formats.secrets import scrub
from interlock.gate.home import Home
from interlock.model.errors import InterlockError

_CHUNK_BYTES = 1 << 16
_SHOWN = 4000
_MOST_PIPED_BYTES = 256 << 20
_PIPE_SECONDS, _SOCKET_SECONDS, _SILENT_SECONDS = 1, 0.1, 10
_TAKES_SECRET = r"(?i)passw|passphrase|token|secret|login|\bsudo\b.* -\w*S"
_NONE_CAME = "Nothing came on stdin within a second, so the command gets no input. Put slow input in a file."


class UnreadInputError(Exception):
    """Gives up a try, unrecorded, that would ask about input which nobody has read."""


class UnendedInputError(InterlockError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"this command needs an approval, which must cover all its input, and that {why}",
            hint="Put the input in a file and add <FILE. Without input, add </dev/null.",
        )


def give_up() -> None:
    raise UnreadInputError


def salt_of(home: Home) -> bytes:
    """Whoever sees a plain digest can test guesses at a secret against it."""
    with suppress(FileExistsError):
        os.symlink(os.urandom(32).hex(), f"{home.path}/referral.salt")  # whole or not at all
    return os.readlink(f"{home.path}/referral.salt").encode()


def to_its_end(most: int, silent_seconds: float) -> Iterator[bytes]:
    size = 0
    while size <= most and select.select([0], [], [], silent_seconds)[0]:
        if not (piece := os.read(0, _CHUNK_BYTES)):
            return
        size += len(piece)
        yield piece
    raise UnendedInputError(f"is over {most >> 20} MiB" if size > most else "has not ended")


def fix(pieces: Iterable[bytes], copy: IO[bytes], salt: bytes = b"", command: str = "") -> dict[str, str]:
    """Replace this process's standard input with a whole copy. Returns what an approver reads of it."""
    copy.writelines(pieces)
    size = copy.tell()
    copy.seek(0)
    digest = hashlib.file_digest(copy, "sha256").hexdigest()  # type: ignore[call-overload]
    os.dup2(copy.fileno(), 0)
    os.lseek(0, 0, os.SEEK_SET)
    if not size:
        return {}
    start = os.pread(0, _SHOWN + _CHUNK_BYTES, 0)
    text = start.decode(errors="replace").replace("\0", "\ufffd")
    # A bare password has no shape to know it by. Other text is scrubbed before it is cut.
    text = mark_for(text.strip()) if re.search(_TAKES_SECRET, command) else scrub(text)
    rest = len(text[_SHOWN:].encode()) + size - len(start)
    return {
        "stdin": hmac.new(salt, digest.encode(), "sha256").hexdigest() if salt else digest,
        "stdin text": text[:_SHOWN] + f"… and {rest:,} more bytes" * (rest > 0),
    }


def _of_file() -> Iterator[bytes]:
    """Its position stays, for a loop that reads the same file."""
    offset, end = os.lseek(0, 0, os.SEEK_CUR), os.fstat(0).st_size
    while (offset < end or not end) and (piece := os.pread(0, _CHUNK_BYTES, offset)):
        offset += len(piece)
        yield piece


class OwnInput:
    """This process's standard input, which is left alone until a rule asks."""

    def __init__(self) -> None:
        self.notes: tuple[str, ...] = ()
        self._original: int | None = None
        try:
            self.is_unread = not os.path.samestat(os.fstat(0), os.stat(os.devnull))
        except OSError:
            self.is_unread = False

    def fix(self, home: Home, command: str) -> dict[str, str]:
        import fcntl
        import tempfile

        self.is_unread = False
        if os.isatty(0):
            return {"stdin": "a terminal", "stdin text": "whatever is typed at its terminal, unseen"}
        mode = os.fstat(0).st_mode
        pieces: Iterable[bytes] = ()
        if fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:  # as nohup leaves it
            pass
        elif stat.S_ISREG(mode):
            pieces = _of_file()
        elif select.select([0], [], [], _SOCKET_SECONDS if stat.S_ISSOCK(mode) else _PIPE_SECONDS)[0]:
            pieces = to_its_end(_MOST_PIPED_BYTES, _SILENT_SECONDS)
        elif not stat.S_ISSOCK(mode):
            self.notes = (_NONE_CAME,)
        # Kept open, so that whoever holds the other end meets no broken pipe.
        self._original = os.dup(0)
        with tempfile.TemporaryFile(dir=home.path) as copy:
            return fix(pieces, copy, salt_of(home), command)

    def close(self) -> None:
        if self._original is not None:
            os.dup2(self._original, 0)
            os.close(self._original)
