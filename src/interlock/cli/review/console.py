"""The terminal while `review` has it: whole screens out, single keys in."""

import codecs
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct

from interlock.cli.review.layout import Row, Size
from interlock.cli.terminal import paint

SETTLE_SECONDS = 0.5
"""Nobody has read a screen that is younger, so a key that comes by then was meant for the one before."""
_APART_SECONDS = 0.12
"""The keys of a paste, and of a key that is held down, come closer together."""
# The other screen, no cursor, no wrapping, and pastes between markers.
_TAKE, _GIVE_BACK = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h", "\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
_PASTE, _END_OF_PASTE = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"(?s)\x1b\[200~.*?(?:\x1b\[201~|\Z)|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b.|.")
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_NAMES = {
    **{f"\x1b{way}{code}": name for way in "[O" for code, name in _ARROWS.items()},
    "\x1b[5~": "page-up",
    "\x1b[6~": "page-down",
    "\x1b": "escape",
    "\r": "enter",
    "\n": "enter",
    "\x7f": "backspace",
    "\b": "backspace",
}
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_IN, _OUT = 0, 1


class Key(Struct, frozen=True):
    name: str
    """A character, a word such as `enter`, or `paste`."""
    text: str
    """What it would add to a line that is being typed."""
    time: float
    """The earliest at which it can have come."""
    gap: float
    """Since the key before it."""
    alone: bool


class Console:
    def __init__(self) -> None:
        self._usual = termios.tcgetattr(_IN)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._keys: deque[Key] = deque()
        self._signals: deque[int] = deque()
        self._pasting = ""
        self._drawn: object = None
        self._subject: object = None
        self._shown_at = self._empty_at = self._key_at = time.monotonic()

    def __enter__(self) -> "Console":
        with ExitStack() as stack:
            self._woken, wake = os.pipe()
            for end in (self._woken, wake):
                stack.callback(os.close, end)
            os.set_blocking(wake, False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wake))
            # Only noted, so that none cuts into a landing.
            for number in (*_ENDING, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH):
                before = signal.signal(number, lambda number, _: self._signals.append(number))
                stack.callback(signal.signal, number, before)
            stack.callback(self._give_back)
            self._take()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _take(self) -> None:
        tty.setcbreak(_IN, termios.TCSAFLUSH)
        self._write(_TAKE)
        self._drawn = self._subject = None

    def _give_back(self) -> None:
        with suppress(OSError, termios.error):  # the terminal has gone
            self._write(_GIVE_BACK)
            # What was typed or pasted meanwhile is dropped, or the shell would run it.
            termios.tcsetattr(_IN, termios.TCSAFLUSH, self._usual)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For a program that may ask for a passphrase."""
        self._give_back()
        try:
            yield
        finally:
            self._take()

    @staticmethod
    def _write(text: str) -> None:
        data = text.encode(sys.stdout.encoding, errors="replace")
        while data:
            data = data[os.write(_OUT, data) :]

    @property
    def size(self) -> Size:
        columns, lines = os.get_terminal_size(_OUT)
        return Size(columns or 80, lines or 24)

    def draw(self, rows: Sequence[Row], subject: object) -> None:
        """`subject` is what an answer would be about. When it changes, the screen counts as new."""
        if rows != self._drawn:
            lines = (
                f"\x1b[{number};1H\x1b[2K{paint(row.text, row.colour, bold=row.bold)}"
                for number, row in enumerate(rows, 1)
            )
            self._write("".join(lines))
            self._drawn = rows
        if subject != self._subject:
            self._subject, self._shown_at = subject, time.monotonic()

    def key(self, seconds: float) -> Key | None:
        """None after that long, or when the screen must be drawn again."""
        if not (self._keys or self._signals):
            self._read(seconds)
        if not self._signals:
            return self._keys.popleft() if self._keys else None
        number, self._drawn = self._signals.popleft(), None
        if number in _ENDING:
            raise SystemExit(128 + number)
        if number == signal.SIGTSTP:
            self._give_back()
            os.kill(os.getpid(), signal.SIGSTOP)
        if number != signal.SIGWINCH:
            self._take()
        return None

    def _read(self, seconds: float) -> None:
        # What is there already came while this process was busy, which may be long ago.
        if not select.select([_IN], [], [], 0)[0]:
            ready = select.select([_IN, self._woken], [], [], seconds)[0]
            self._empty_at = time.monotonic()
            if self._woken in ready:
                os.read(self._woken, 256)
            if _IN not in ready:
                return
        if not (data := os.read(_IN, 1 << 16)):
            raise SystemExit(128 + signal.SIGHUP)
        found = _KEY.findall(self._pasting + self._decoder.decode(data))
        is_open = found and found[-1].startswith(_PASTE) and not found[-1].endswith(_END_OF_PASTE)
        alone, self._pasting = len(found) == 1, found.pop() if is_open else ""
        for text in found:
            name = _NAMES.get(text, text)
            if text.startswith(_PASTE):
                name, text = "paste", " ".join(text[len(_PASTE) : -len(_END_OF_PASTE)].split())
            gap, self._key_at = self._empty_at - self._key_at, time.monotonic()
            self._keys.append(Key(name, text if text.isprintable() else "", self._empty_at, gap, alone))

    def is_meant(self, key: Key) -> bool:
        """Whether a person pressed this key by itself, with the present screen before their eyes."""
        if not key.alone or key.gap < _APART_SECONDS or key.time < self._shown_at + SETTLE_SECONDS:
            return False
        return not select.select([_IN], [], [], _APART_SECONDS)[0]
