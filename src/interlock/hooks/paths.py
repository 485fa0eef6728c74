"""The files and hosts that a tool's arguments name."""

import os
import re
import unicodedata
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from interlock.effects.shell.braces import expand_braces
from interlock.effects.shell.limits import Work
from interlock.effects.shell.syntax import Chars
from interlock.gate.place import Place
from interlock.hooks.payload import PayloadError
from interlock.model.effect import UNKNOWN_TEXT
from interlock.model.errors import InterlockError


def resolve(path: str, place: Place) -> str:
    """Some hosts forgive stray spaces and a `~`. To the others those would only name a new file."""
    path = path.strip()
    if not path or re.search("[\0\ud800-\udc7f\udd00-\udfff]", path):
        raise PayloadError("a path is empty, or holds a character that no file name can")
    is_from_home = path.partition("/")[0] == "~"
    whole = place.user_home + path[1:] if is_from_home else os.path.join(place.cwd, path)
    plain = os.path.normpath(whole)
    if ".." in path.split("/") and (is_from_home or os.path.realpath(whole) != os.path.realpath(plain)):
        problem = f"{path} has `..` after a link or a `~`, so it could mean either of two files"
        raise InterlockError(problem, hint="Give the path without `..`.")
    return plain


def alternatives(pattern: str) -> list[str]:
    """`{a,b}` spelled out. Where that would give too many, a `*` stands for them."""
    words = expand_braces((Chars(pattern, quoted=False),), Work())
    texts = ("".join(part.text for part in word if isinstance(part, Chars)) for word in words)
    return [text.replace(UNKNOWN_TEXT, "*") for text in texts]


def file_in(url: str, place: Place) -> str | None:
    """The file of a `file:` URL."""
    found = re.match(r"(?i)\s*file:(?://[^/]*)?([^?#]+)", url)
    return resolve(unquote(found[1]), place) if found else None


def host_in(url: str) -> str:
    """As a browser reads it, since the agent hosts use the same rules."""
    rest = re.sub(r"(?i)^(?:https?|wss?|ftp):/*", "", url.strip().replace("\\", "/"))
    with suppress(ValueError):
        if host := urlsplit(f"//{rest}").hostname:
            return unicodedata.normalize("NFKC", unquote(host)).replace("\u3002", ".").lower().rstrip(".")
    raise PayloadError("its URL names no host")
