"""The one point through which all passes that leaves a node, and through which placeholders come back."""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from interlock.fleet.vault import retention, rows
from interlock.fleet.vault.recording import Recording
from interlock.fleet.vault.scrubber import Scrubber, Stream, spellings
from interlock.fleet.vault.values import MOST_PER_RUN, MOST_WATCHED, PLACEHOLDER, Values, Watch
from interlock.formats.secret_forms import SHORTEST
from interlock.gate.access.secrets import MOST_BYTES
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.running.entrusted import Entrusted, entrusting
from interlock.model.errors import InterlockError, LimitError

_T = TypeVar("_T")
_BLOCK_BYTES = 1 << 20


class Restored(Struct, frozen=True):
    """An order's words with the values in them."""

    script: str | None
    argv: tuple[str, ...]
    inputs: dict[str, Any]
    values: Entrusted | None = None

    def entrusted(self) -> AbstractContextManager[None]:
        """Run it in here, so that the gate checks where the values go."""
        return entrusting(self.values)


class Vault:
    """For one run. Its placeholders hold for the agent's task, or for the agent's runs with no task."""

    def __init__(self, home: Home, agent: str, task: str | None, run: str) -> None:
        if not re.fullmatch("[0-9a-f_]{1,128}", run):
            raise InterlockError("a run's id must be hexadecimal", hint="Check the gateway's version.")
        self._home, self._run, self._task = home, run, task
        self._values = Values(home, agent, task, run)
        self._scrubber = Scrubber(self._values, home.secrets().values())
        self._lock = threading.RLock()
        self._recording: Recording | None = None
        self._action: str | None = None
        self._holds_something = False
        self._notes: dict[str, None] = {}

    def text(self, text: str) -> str:
        # These surrogates stand for no byte.
        data = os.fsencode(re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text))
        with self._lock:
            spans = self._scrubber.spans(data, len(data))
            if not spans:
                return text
            scrubbed = self._scrubber.replace(data, spans, 0, len(data))
            self._save()
        return os.fsdecode(scrubbed)

    def value(self, value: _T) -> _T:
        """With every string in it scrubbed."""
        result: Any = value
        if isinstance(value, str):
            result = self.text(value)
        elif isinstance(value, Struct):
            result = replace(
                value, **{name: self.value(getattr(value, name)) for name in value.__struct_fields__}
            )
        elif isinstance(value, dict):
            result = {self.value(key): self.value(member) for key, member in value.items()}
        elif isinstance(value, (list, tuple, set, frozenset)):
            result = type(value)(map(self.value, value))
        scrubbed: _T = result
        return scrubbed

    def expect_rows_of(self, paths: Iterable[str]) -> None:
        """The files that the command reads. It may print a table's rows without the heading."""
        self._scrubber.headings = rows.headings_of(paths)

    def output(self, stream: Literal["stdout", "stderr"]) -> "Output":
        return Output(self, stream)

    def belongs_to(self, action: str) -> None:
        """Erasing this action of the node's ledger then erases what the run has left here."""
        with self._lock:
            self._action = action
            # Another process may have begun it.
            self._holds_something |= retention.holds(self._home, self._run)
            self._save()

    def notes(self) -> tuple[str, ...]:
        """What the agent must hear once the output has ended."""
        full = f"The output held too many values. At most the first {MOST_PER_RUN:,} can be used later."
        return (*self._notes, *[full] * self._values.is_full)

    def restore(
        self,
        place: Place,
        *,
        script: str | None = None,
        argv: Sequence[str] = (),
        inputs: Mapping[str, Any] | None = None,
    ) -> Restored:
        inputs = dict(inputs or {})
        words = (script or "", *argv, *(each for each in inputs.values() if isinstance(each, str)))
        names = dict.fromkeys(name for word in words for name in PLACEHOLDER.findall(word))
        if not names:
            return Restored(script, tuple(argv), inputs)
        if len(names) > MOST_WATCHED:
            raise LimitError(f"the command has more than {MOST_WATCHED} placeholders", hint="Split it up.")
        from interlock.fleet.vault.quoting import into_command, into_word

        values = {name: self._value_of(name) for name in names}
        texts = {name: os.fsdecode(value) for name, value in values.items()}
        with self._lock:
            for name, value in values.items():
                self._values.keep(name, value, Watch.ENCODED)
                self._scrubber.watch(name, value)
            self._save()
        return Restored(
            *into_command(place, script, argv, texts),
            {key: into_word(each, texts) if isinstance(each, str) else each for key, each in inputs.items()},
            Entrusted(frozenset().union(*map(spellings, values.values())), self._values.salt),
        )

    def _value_of(self, placeholder: str) -> bytes:
        value = self._values.find(placeholder)
        if value is None:
            # The same words whether or not it is someone else's.
            whose, days = (
                ("this task", f"{retention.DAYS} days")
                if self._task
                else ("this agent with no task", "a day")
            )
            raise InterlockError(
                f"{placeholder} is not a placeholder that this node holds for {whose}, so nothing was run",
                hint=f"One works for {days}, only on the node, for the agent and under the task that got it. "
                "Run the command that showed it again.",
            )
        if not SHORTEST <= len(value) <= MOST_BYTES or b"\0" in value:
            raise InterlockError(
                f"the value of {placeholder} is too short, too long or not text, so nothing was run",
                hint="Have the command read it from where it is.",
            )
        return value

    def _save(self) -> None:
        self._holds_something |= self._values.save()
        if self._holds_something and self._action not in (None, self._run):
            retention.link(self._home, self._run, self._action or "")
            self._action = None

    def _record(self, stream: str, chunk: bytes) -> None:
        try:
            self._recording = self._recording or Recording(self._home, self._run)
            self._holds_something = True
            self._recording.add(stream, chunk)
        except OSError as error:
            self._notes[f"The node could not keep all the raw output: {error.strerror}."] = None
            if self._recording:
                self._recording.is_cut = True


class Output:
    """One stream of a run: scrubbed for the gateway, and kept as it is on the node."""

    def __init__(self, vault: Vault, name: str) -> None:
        self._vault, self._name, self._stream = vault, name, Stream(vault._scrubber)
        self._is_binary = False

    def feed(self, chunk: bytes) -> bytes:
        pieces = []
        with self._vault._lock:
            self._is_binary |= b"\0" in chunk
            for start in range(0, len(chunk), _BLOCK_BYTES):
                self._vault._record(self._name, block := chunk[start : start + _BLOCK_BYTES])
                pieces.append(self._stream.feed(block))
            self._vault._save()
        return b"".join(pieces)

    def close(self) -> bytes:
        vault = self._vault
        with vault._lock:
            rest = self._stream.feed(b"", last=True)
            vault._save()
            if self._is_binary and self._stream.replaced:
                vault._notes[
                    f"Values in the binary {self._name} became placeholders, so it is no exact copy. "
                    f"On the node, `interlock node output {vault._run[:12]}` has the original."
                ] = None
            if vault._recording:
                with suppress(OSError):
                    retention.sweep_if_due(vault._home, vault._recording.size)
        return rest
