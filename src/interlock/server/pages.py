"""The dashboard's static files, which hold no data and are all that is served without a credential."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from interlock.formats.modules import joined
from interlock.server import auth

_STYLES = ("tokens", "base", "inbox", "history", "skills", "nodes", "autonomy", "money")
_OWN = ("script", "style", "img", "connect")
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in _OWN),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
}
_REVALIDATED, _KEPT = "no-cache", "max-age=31536000, immutable"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class _File(NamedTuple):
    data: bytes
    media: str
    headers: dict[str, str]

    @classmethod
    def of(cls, data: bytes, media: str, caching: str) -> "_File":
        return cls(data, media, {**_HEADERS, "cache-control": caching, "etag": f'"{_digest(data)}"'})


class Pages:
    """Read once, so a request's path is only ever a key, and an upgrade cannot mix two versions.

    The page names its files below a digest of them all, so a browser can keep those without asking again.
    """

    def __init__(self, origin: str | None, *, is_local: bool) -> None:
        self._origin, self._is_local = origin, is_local
        folder = Path(__file__).with_name("web")
        styles = b"\n".join((folder / f"{name}.css").read_bytes() for name in _STYLES)
        files = {
            "dashboard.js": _File.of(joined(folder, "main.js"), "text/javascript", _KEPT),
            "dashboard.css": _File.of(styles, "text/css", _KEPT),
            "icon.svg": _File.of((folder / "icon.svg").read_bytes(), "image/svg+xml", _KEPT),
        }
        base = f"/static/{_digest(b''.join(file.data for file in files.values()))}"
        page = (folder / "index.html").read_bytes().replace(b'="/', f'="{base}/'.encode())
        self._files = {f"{base}/{name}": file for name, file in files.items()}
        self._files["/"] = _File.of(page, "text/html", _REVALIDATED)

    def __contains__(self, path: str) -> bool:
        return path in self._files

    def answer(self, path: str, headers: auth.Headers) -> Response:
        origin = auth.check_host(self._origin, headers)
        is_visit = headers.get(b"sec-fetch-mode") == b"navigate"
        if is_visit and self._is_local and auth.host_name(headers) != "localhost":
            return RedirectResponse(f"{origin}/")
        file = self._files[path]
        if file.headers["etag"].encode() in headers.get(b"if-none-match", b""):
            return Response(status_code=304, headers=file.headers)
        return Response(file.data, headers=file.headers, media_type=file.media)
