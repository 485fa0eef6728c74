"""WebAuthn's two ceremonies, on our terms: one origin, a verified user and no frame.

The library takes longer to import than most commands take to run, so each function imports it itself.
"""

import base64
import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from interlock.formats import canonical

_ALGORITHMS = (-8, -7, -257)
"""COSE's numbers for Ed25519, ES256 and RS256."""
_MOST_ID_BYTES = 1023
ASSERTION_PARTS = ("authenticatorData", "clientDataJSON", "signature")


def to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def from_base64url(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def relying_party(origin: str) -> str:
    return urlsplit(origin).hostname or ""


def _descriptors(credentials: list[str]) -> list[dict[str, str]]:
    return [{"type": "public-key", "id": credential} for credential in credentials]


def creation_options(
    origin: str, challenge: bytes, name: str, handle: str, known: list[str], timeout_ms: int
) -> dict[str, Any]:
    """`handle` is in base64url. `known` are the ids of credentials that must not be replaced."""
    return {
        "rp": {"id": relying_party(origin), "name": "Interlock"},
        "user": {"id": handle, "name": name, "displayName": name},
        "challenge": to_base64url(challenge),
        "pubKeyCredParams": [{"type": "public-key", "alg": number} for number in _ALGORITHMS],
        "timeout": timeout_ms,
        "excludeCredentials": _descriptors(known),
        # Signing in asks for no name, so the authenticator has to find the credential by itself.
        "authenticatorSelection": {
            "residentKey": "required",
            "requireResidentKey": True,
            "userVerification": "required",
        },
        "attestation": "none",
    }


def request_options(origin: str, challenge: bytes, allowed: list[str], timeout_ms: int) -> dict[str, Any]:
    return {
        "rpId": relying_party(origin),
        "challenge": to_base64url(challenge),
        "timeout": timeout_ms,
        "allowCredentials": _descriptors(allowed),
        "userVerification": "required",
    }


@contextmanager
def _refusing() -> Iterator[None]:
    """The library's parsers meet malformed bytes with whatever exception comes up."""
    try:
        yield
    except Exception as error:
        raise ValueError(str(error).partition(". See __cause__")[0] or "it is malformed") from error


def _check_unframed(response: Mapping[str, str]) -> None:
    client = canonical.decode(from_base64url(response["clientDataJSON"]).removeprefix(codecs.BOM_UTF8))
    if client.get("crossOrigin") or "topOrigin" in client:
        raise ValueError("it was made in a frame of another site")


def key_of(cose: bytes) -> object:
    """Equal for one key, however it is written."""
    from webauthn import helpers

    return helpers.decoded_public_key_to_cryptography(helpers.decode_credential_public_key(cose))


def check_registration(credential: dict[str, Any], challenge: bytes, origin: str) -> tuple[str, bytes, int]:
    """Return the credential's id, its public key in COSE's form, and its counter."""
    import webauthn
    from webauthn.helpers.cose import COSEAlgorithmIdentifier

    with _refusing():
        made = webauthn.verify_registration_response(
            credential=credential,
            expected_challenge=challenge,
            expected_rp_id=relying_party(origin),
            expected_origin=origin,
            require_user_verification=True,
            supported_pub_key_algs=list(map(COSEAlgorithmIdentifier, _ALGORITHMS)),
        )
        _check_unframed(credential["response"])
        if len(made.credential_id) > _MOST_ID_BYTES:
            raise ValueError(f"its id is longer than {_MOST_ID_BYTES:,} bytes")
        key_of(made.credential_public_key)  # or a key that can never sign would use the invitation up
    return to_base64url(made.credential_id), made.credential_public_key, made.sign_count


def check_assertion(public_key: bytes, response: Mapping[str, str], challenge: bytes, origin: str) -> None:
    """`response` has the `ASSERTION_PARTS`. The counter is left to the caller."""
    import webauthn

    with _refusing():
        webauthn.verify_authentication_response(
            # No signature covers the id, which has served only to find the public key.
            credential={"id": "AA", "rawId": "AA", "type": "public-key", "response": dict(response)},
            expected_challenge=challenge,
            expected_rp_id=relying_party(origin),
            expected_origin=origin,
            credential_public_key=public_key,
            credential_current_sign_count=0,
            require_user_verification=True,
        )
        _check_unframed(response)


def counter_of(response: Mapping[str, str]) -> int:
    return int.from_bytes(from_base64url(response["authenticatorData"])[33:37])
