"""Keeps what steps print from the caller's own streams."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

MOST_OUTPUT_BYTES: Final = 128 << 20


class Output:
    stdout = stderr = b""


@contextmanager
def captured() -> Iterator[Output]:
    """Give commands no input, and keep what they print. It is filled in when the block ends."""
    import fcntl

    def kept(descriptor: int) -> bytes:
        return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR), 0)

    output = Output()
    with ExitStack() as stack:
        stack.callback(os.close, nothing := os.open(os.devnull, os.O_RDONLY))
        files = [os.memfd_create("output", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING) for _ in range(2)]
        for file in files:
            stack.callback(os.close, file)
            # A write past the end fails, which ends a step that prints without end.
            os.ftruncate(file, MOST_OUTPUT_BYTES)
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
        sys.stdout.flush()
        sys.stderr.flush()
        for number, file in enumerate((nothing, *files)):
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            os.dup2(file, number)
        yield output
        output.stdout, output.stderr = map(kept, files)
