"""The gateway of `interlock run --url`. No other run imports this."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from interlock.gate.remote.gateway import Gateway
from interlock.model.errors import InterlockError
from interlock.sdk.remote import Remote

_MOST_BYTES = 4096


def line_to(url: str, token_file: str, ca_file: str | None) -> Remote:
    return Remote(url, _read_token(token_file), ca_file=ca_file)


@contextmanager
def gateway_at(url: str, token_file: str, ca_file: str | None) -> Iterator[Gateway]:
    with closing(line_to(url, token_file, ca_file)) as remote:
        yield Gateway(remote, os.path.realpath(token_file))


def _read_token(path: str) -> str:
    hint = "Give --token-file a file that holds only the line that `interlock agent add NAME` printed."
    # A daemon has other descriptors than its caller, and the command would inherit stdin.
    is_stream = os.path.abspath(path).startswith(("/dev/fd/", "/proc/", "/dev/std"))
    with suppress(OSError):
        is_stream = is_stream or os.path.samestat(os.stat(path), os.fstat(0))
    if is_stream:
        raise InterlockError("the token cannot come from stdin or another open descriptor", hint=hint)
    try:
        with open(path, "rb") as file:
            text = file.read(_MOST_BYTES).decode("utf-8-sig")
    except OSError as error:
        # Not with the name, which may be a token that was given in its place.
        raise InterlockError(f"cannot read the token file: {error.strerror}", hint=hint) from None
    except UnicodeDecodeError:
        raise InterlockError("the token file is not UTF-8 text", hint="Save it as UTF-8.") from None
    if len(words := text.split()) != 1:
        raise InterlockError(
            f"the token file holds {'more than a token' if words else 'no token'}", hint=hint
        )
    return words[0]
