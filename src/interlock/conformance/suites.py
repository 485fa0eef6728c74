"""The vectors' files, and whether an answer is the one that a vector expects."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
from msgspec import Struct

from interlock.model.errors import InterlockError

SUITES: Final = ("canonical", "decisions", "ledgers", "receipts", "approvals", "certificates", "completions")
_FOLDER: Final = Path(__file__).parent / "vectors"


class Vector(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    input: dict[str, Any]
    output: dict[str, Any]
    suite: str = ""


class _File(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    suite: str
    vectors: list[Vector]


class Answer(Struct, frozen=True):
    output: dict[str, Any] | None
    """None if the implementation gave none."""
    why: str = ""


class Result(Struct, frozen=True):
    suite: str
    name: str
    passed: bool
    expected: dict[str, Any]
    found: dict[str, Any] | None
    why: str


def load(suites: Iterable[str]) -> list[Vector]:
    files = (msgspec.json.decode((_FOLDER / f"{name}.json").read_bytes(), type=_File) for name in suites)
    return [msgspec.structs.replace(vector, suite=file.suite) for file in files for vector in file.vectors]


def mark(vector: Vector, answer: Answer) -> Result:
    return Result(
        vector.suite,
        vector.name,
        _comparable(answer.output) == _comparable(vector.output),
        vector.output,
        answer.output,
        answer.why,
    )


def _comparable(output: object) -> str:
    """As text, because to Python `True` equals `1`."""
    return json.dumps(output, sort_keys=True)


def export(suites: Iterable[str], folder: Path) -> list[Path]:
    """Copy the files into `folder`. Nothing is written if that would replace a different file."""
    files = {folder / f"{name}.json": (_FOLDER / f"{name}.json").read_bytes() for name in suites}
    missing = [path for path in files if not (path.is_file() and path.read_bytes() == files[path])]
    for path in missing:
        if path.exists() or path.is_symlink():
            raise InterlockError(f"{path} exists, and is different", hint="remove it, or name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in missing:
            with path.open("xb") as file:
                file.write(files[path])
    except OSError as error:
        raise InterlockError(f"cannot export to {folder}: {error}", hint="name a writable folder") from error
    return list(files)
