"""What a verifier is given to trust: keys, checkpoints and the roots of time-stamp authorities."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from interlock.formats.note import MAX_BYTES
from interlock.model.errors import InterlockError

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

ca_option = click.option(
    "--ca",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The time-stamp authority's root certificate.",
)


def given_key(given: str) -> str:
    """A key has a `+` in it, so a word without one is meant as a file, even if there is none."""
    is_file = os.path.isfile(given) or (given.strip() and "+" not in given)
    return read_anchor(Path(given)).decode(errors="replace") if is_file else given


def authority_roots(ca: Path | None) -> "list[Certificate]":
    """Those in the file, or else this machine's."""
    import ssl

    from interlock.ledger.stamping import read_roots

    if not (roots := ca or ssl.get_default_verify_paths().cafile):
        raise InterlockError("this machine has no file of roots", hint="Give the authority's with --ca.")
    return read_roots(read_anchor(Path(roots)))


def read_anchor(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
