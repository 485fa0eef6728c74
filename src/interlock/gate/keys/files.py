"""Signing keys in files: reading them as people save them, making one, and signing with one."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from interlock.formats import sshsig
from interlock.formats.note import from_base64
from interlock.ledger.evidence import NAMESPACE
from interlock.model.errors import InterlockError, LimitError
from interlock.store.files import write_new

_MOST_BYTES = 1 << 18
_OPENSSH, _OPENSSH_MAGIC = "OPENSSH PRIVATE KEY", b"openssh-key-v1\0"
_NEW_HINT = "Make one with `interlock key new NAME` or `ssh-keygen -t ed25519`."
_UNREADABLE = (ValueError, StopIteration, UnsupportedAlgorithm)


def read_text(path: str) -> str:
    """Without the blanks and empty lines that mail and editors add."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        # The name may be a key that was given in its place.
        name = "" if re.search(r"\n|PRIVATE|[A-Za-z0-9+/]{40}", path) else f" {path}"
        raise InterlockError(
            f"cannot read the key file{name}: {error.strerror}",
            hint="Give the path of a file that holds the key.",
        ) from None
    if len(data) > _MOST_BYTES:
        raise LimitError(f"{path} is too large to be a key", hint="Give a file that holds one key.")
    if b"\0" in data:
        raise InterlockError(f"{path} is not UTF-8 text", hint="Save the key as UTF-8, not UTF-16 or DER.")
    lines = data.decode("utf-8-sig", errors="replace").splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip())


def _is_private(text: str) -> bool:
    return "PRIVATE KEY--" in text or text.startswith("PuTTY-User-Key-File")


def _wrong_type(path: str, blob: bytes = b"") -> InterlockError:
    kind = f"a key of the type {next(sshsig.strings(blob)).decode()}" if blob else "another type of key"
    return InterlockError(f"{path} holds {kind}, and only plain Ed25519 keys can sign here", hint=_NEW_HINT)


def _damaged(path: str) -> InterlockError:
    return InterlockError(f"the key in {path} is damaged or cut short", hint="Copy the whole of it again.")


def _public_keys(text: str, path: str) -> dict[bytes, str]:
    """Each key with its comment, from OpenSSH's lines, RFC 4716 or PEM."""
    if text.startswith("-----BEGIN PUBLIC KEY"):
        if not isinstance(key := serialization.load_pem_public_key(text.encode()), Ed25519PublicKey):
            raise _wrong_type(path)
        return {sshsig.blob_of(key): ""}
    if text.startswith("---- BEGIN SSH2 PUBLIC KEY"):
        text = "".join(re.findall(r"(?m)^[A-Za-z0-9+/=]+$", text))
    # Every key starts with the length of its type's name, and so with AAAA.
    found = re.findall(r"(?m)^(?!#)(?:.*?[ \t])??(AAAA[A-Za-z0-9+/=]{12,})(?!\S)(.*)", text)
    return {from_base64(encoded): comment.strip() for encoded, comment in found}


def _one_public_key(text: str, path: str) -> tuple[bytes, str]:
    try:
        found = _public_keys(text, path)
        usable = [blob for blob in found if next(sshsig.strings(blob)) == sshsig.ED25519]
        if found and not usable:
            raise _wrong_type(path, next(iter(found)))
        for blob in usable:
            sshsig.key_of(blob)
    except _UNREADABLE:
        raise _damaged(path) from None
    if len(usable) != 1:
        raise InterlockError(
            f"{path} holds {f'{len(usable)} Ed25519 keys' if usable else 'no public key'}",
            hint="Give a file with one line that starts with ssh-ed25519, such as ~/.ssh/id_ed25519.pub.",
        )
    return usable[0], found[usable[0]]


def read_public(path: str) -> tuple[bytes, str]:
    """The key and its comment. `-` is stdin."""
    if _is_private(text := read_text(path)):
        public = f"{path}.pub" if os.path.exists(f"{path}.pub") else "which `ssh-keygen -y -f FILE` prints"
        raise InterlockError(
            f"{path} holds a private key, which should stay with its owner",
            hint=f"Give the public key, {public}.",
        )
    return _one_public_key(text, path)


def generate() -> tuple[bytes, bytes]:
    """A new key: the content of its private file, and its public half."""
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return private, sshsig.blob_of(key.public_key())


def create(path: str, comment: str) -> bytes:
    """Write a new key to `path` and `path`.pub, as `ssh-keygen` would. Return its public half."""
    private, blob = generate()
    contents = {path: private, f"{path}.pub": os.fsencode(f"{sshsig.line_of(blob)} {comment}\n")}
    for name in filter(os.path.lexists, contents):
        raise InterlockError(
            f"{name} exists already",
            hint=f"Enrol it with `interlock key add NAME {path}.pub`, or name another file with --out.",
        )
    os.makedirs(os.path.dirname(os.path.abspath(path)), 0o700, exist_ok=True)
    for name, content in contents.items():
        write_new(name, content)
    return blob


class SigningKey:
    """A private key's file, or the public one of a key that lies beside it or that `ssh-agent` holds."""

    def __init__(self, path: str) -> None:
        self._key: Ed25519PrivateKey | None = None
        self._path, self._text = path, read_text(path)
        if not _is_private(self._text):
            self.blob = _one_public_key(self._text, path)[0]
            self._text = f"{sshsig.line_of(self.blob)}\n"
            beside = path.removesuffix(".pub")
            if (
                beside != path
                and os.path.isfile(beside)
                and (private := SigningKey(beside)).blob == self.blob
            ):
                self._key, self._text = private._key, private._text
            return
        try:
            self.blob = self._open_ssh() if _OPENSSH in self._text else self._open_pem()
        except _UNREADABLE:
            raise _damaged(path) from None

    def _open_ssh(self) -> bytes:
        """The public half comes first, and no passphrase covers it."""
        data = sshsig.unarmour(self._text, _OPENSSH).removeprefix(_OPENSSH_MAGIC)
        header = sshsig.strings(data)
        cipher, *derivation = next(header), next(header), next(header)
        blob = next(sshsig.strings(data[16 + sum(map(len, (cipher, *derivation))) :]))
        if next(sshsig.strings(blob)) != sshsig.ED25519:
            raise _wrong_type(self._path, blob)
        if cipher == b"none":
            self._take(serialization.load_ssh_private_key(self._text.encode(), None))
        return blob

    def _open_pem(self) -> bytes:
        if "ENCRYPTED" in self._text or self._text.startswith("PuTTY"):
            raise InterlockError(
                f"{self._path} is not in OpenSSH's format", hint=f"Export it in that format. {_NEW_HINT}"
            )
        return self._take(serialization.load_pem_private_key(self._text.encode(), None))

    def _take(self, key: object) -> bytes:
        if not isinstance(key, Ed25519PrivateKey):
            raise _wrong_type(self._path)
        self._key = key
        return sshsig.blob_of(key.public_key())

    def sign(self, statement: str, namespace: str = NAMESPACE) -> str:
        if self._key is not None:
            return sshsig.armour(sshsig.sign(self._key, statement.encode(), namespace))
        with tempfile.TemporaryDirectory() as folder:
            # A tidy copy, which is encrypted or public: ssh-keygen refuses CRLF and a byte order mark.
            key, message = Path(folder, "key" if _is_private(self._text) else "key.pub"), Path(folder, "text")
            key.touch(0o600)
            key.write_bytes(self._text.encode())
            message.write_bytes(statement.encode())
            try:
                with _no_echo():
                    words = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", str(key), str(message)]
                    failed = subprocess.run(words, stdout=subprocess.DEVNULL).returncode
            except FileNotFoundError:
                raise InterlockError(
                    f"signing with {self._path} takes ssh-keygen, which is missing", hint="Install OpenSSH."
                ) from None
            if failed:
                raise InterlockError(
                    f"ssh-keygen did not sign with {self._path}",
                    hint="Give the private key and type its passphrase, or load it with `ssh-add`.",
                )
            return message.with_suffix(".sig").read_text()


@contextmanager
def _no_echo() -> Iterator[None]:
    """ssh-keygen hides a passphrase only on its controlling terminal, and under the daemon it has none."""
    if sys.platform == "win32" or not os.isatty(0):
        yield
        return
    import termios

    usual, quiet = termios.tcgetattr(0), termios.tcgetattr(0)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, usual)
