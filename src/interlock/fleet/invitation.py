"""An invitation as one word, and the addresses of gateways."""

import base64
import re
import zlib
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from interlock.model.errors import InterlockError

_PREFIX = "iln_"


def split_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]{1,253})|\[([0-9a-fA-F:.]+)\]):([0-9]{1,5})", text.strip())
    if not found or not 0 < int(found[3]) < 65536:
        raise InterlockError(
            f"{text!r} is not the address of a gateway's port for nodes",
            hint="Write it like gate.example.com:8643 or [2001:db8::1]:8643, with no scheme.",
        )
    return found[1] or found[2], int(found[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Invitation(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    name: str
    addresses: Annotated[list[str], Meta(min_length=1)]
    authority: bytes
    """The root certificate. The secret goes only to a gateway that it vouches for."""
    secret: bytes

    def text(self) -> str:
        # zlib's checksum is what tells a slip in copying from a wrong secret.
        return _PREFIX + base64.urlsafe_b64encode(zlib.compress(msgpack.encode(self))).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Invitation":
        """A mail program or a terminal may have broken it into lines, and a reply may have quoted them."""
        word = re.sub(r"[\s>]", "", text).strip("\ufeff'\"`")
        try:
            if word.startswith(_PREFIX):
                packed = base64.urlsafe_b64decode(word.removeprefix(_PREFIX) + "==")
                inflater = zlib.decompressobj()
                data = inflater.decompress(packed, 1 << 16)
                if inflater.eof:
                    return msgpack.decode(data, type=cls)
        except (ValueError, zlib.error):
            pass
        raise InterlockError(
            "this is not an invitation, or not all of one",
            hint=f"Copy all that `interlock node invite NAME` printed on the gateway, from {_PREFIX} on.",
        )
