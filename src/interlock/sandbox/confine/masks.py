"""Replaces lent values in output that arrives in pieces."""

from collections.abc import Mapping

_HARMLESS_BYTES = 3


class Masker:
    def __init__(self, masks: Mapping[bytes, bytes]) -> None:
        self._masks = {value: mask for value, mask in masks.items() if value}
        self._tail = b""
        """The end of the output so far, which may be the start of a value."""
        self._done = 0
        """How much of that has been passed on or replaced already."""

    def feed(self, chunk: bytes) -> bytes:
        """What can be passed on now."""
        if not self._masks:
            return chunk
        text = self._tail + chunk
        undecided = min(_unfinished(text, value) for value in self._masks)
        shown = self._replace(text, undecided)
        self._tail, self._done = text[undecided:], self._done - undecided
        return shown

    @property
    def may_hold_a_prompt(self) -> bool:
        """Whether what is held back is too short to give a value away."""
        return self._done < len(self._tail) <= _HARMLESS_BYTES

    def flush(self) -> bytes:
        """What is held back. If the rest of a value follows after all, that is still replaced."""
        return self._replace(self._tail, len(self._tail))

    def _replace(self, text: bytes, until: int) -> bytes:
        spans = []
        for value, mask in self._masks.items():
            start = -1
            while 0 <= (start := text.find(value, start + 1)) < until:
                spans.append((start, -len(value), mask))
        pieces = []
        for start, minus_length, mask in sorted(spans):
            if start - minus_length > self._done:
                pieces += [text[self._done : start], mask]
                self._done = start - minus_length
        pieces.append(text[self._done : until])
        self._done = max(self._done, until)
        return b"".join(pieces)


def _unfinished(text: bytes, value: bytes) -> int:
    """Where an end of `text` begins that more output could turn into `value`."""
    start = max(0, len(text) - len(value) + 1) - 1
    while (start := text.find(value[:1], start + 1)) >= 0:
        if value.startswith(text[start:]):
            return start
    return len(text)
