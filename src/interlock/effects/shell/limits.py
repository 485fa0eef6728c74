"""The limits that docs/shell.md states."""

from typing import Final

from interlock.model.errors import LimitError

# Past these, the script is refused.
SCRIPT_LENGTH: Final = 2_000_000
NESTING: Final = 48
PIPELINE_LENGTH: Final = 128
NAMES: Final = 2_000
WORK: Final = 400_000

# Past these, a value becomes unknown and the script is still followed.
STATES: Final = 16
LOOP_ROUNDS: Final = 2_000
WHILE_ROUNDS: Final = 64
RECURSION: Final = 4
MATCHES: Final = 256
DISK_ENTRIES: Final = 10_000
BRACE_WORDS: Final = 1_024
VALUE_LENGTH: Final = SCRIPT_LENGTH
PATTERN_LENGTH: Final = 1_024
MADE_FOLDERS: Final = 256
REMOVED_ENTRIES: Final = 5_000


def exceeded(what: str) -> LimitError:
    return LimitError(
        f"the script is too large to judge: {what}",
        hint="split it into smaller commands, or save it to a file and run that file",
    )


def check_nesting(depth: int) -> None:
    if depth > NESTING:
        raise exceeded(f"it nests more than {NESTING} levels deep")


class Work:
    """One budget for all that a short text can multiply: calls, loops, words and long values."""

    def __init__(self) -> None:
        self._left = WORK
        self.rounds = 0

    @property
    def scarce(self) -> bool:
        """Whether loops must now be followed with unknown values, to leave enough for the rest."""
        return self.rounds >= LOOP_ROUNDS or self._left < WORK * 3 // 4

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise exceeded(f"following it takes more than {WORK:,} steps")
