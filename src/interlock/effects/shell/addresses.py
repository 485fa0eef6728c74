"""Hosts, as programs are given them."""

import re

_HOST = re.compile(r"(?:[\w+.-]+://)?(?:[^/?#\\]*@)?(\[[^\]]*\]|[^/?#:\\]*)")
_LOCAL = re.compile(r"(?:.*\.)?localhost|127(?:\.\d+){3}|0\.0\.0\.0|::1")


def host_of(address: str) -> str:
    """The host in a URL or in `user@host:path`. It is empty for a `file:` URL."""
    match = _HOST.match(address)
    return match[1].strip("[]").lower() if match and not address.lower().startswith("file:") else ""


def is_local(address: str) -> bool:
    return _LOCAL.fullmatch(host_of(address) or "localhost") is not None
