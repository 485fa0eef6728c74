"""Errors that a user can act on."""


class InterlockError(Exception):
    """A failure with its cause (the message) and the next step (the hint)."""

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint
        if hint:
            self.add_note(hint)  # which a traceback shows


class PolicyError(InterlockError):
    """A policy file cannot be used."""


class LedgerError(InterlockError):
    """The ledger cannot be read or written."""


class VerificationError(LedgerError):
    """The ledger, or an export of it, does not verify."""


class SandboxError(InterlockError):
    """The sandbox cannot start, so the command has not run."""


class StageError(InterlockError):
    """A stage cannot be read, landed or undone. The workspace is unchanged."""


class RecoveryError(InterlockError):
    """An interrupted landing left a state that only a person can settle."""


class LimitError(InterlockError):
    """An input is past a stated limit of size or nesting."""


class ProposalError(InterlockError):
    """What an agent has sent is not a proposal that can be judged."""


class UnknownActionError(InterlockError):
    """An id names no action, or more than one."""


def installing(extra: str) -> str:
    """The hint for a library that is missing."""
    return (
        f"In Interlock's source folder, run `pipx install --force '.[{extra}]'`, "
        f"or `pip install '.[{extra}]'` if you used pip."
    )
