"""RFC 3161 time stamps over any bytes. The authority sees only their hash."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import rfc3161_client as tsp
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from interlock.formats.secrets import scrub
from interlock.model.errors import InterlockError, VerificationError

_MOST_BYTES = 2**18
_PATIENCE_SECONDS = 30
_ROOT_HINT = "Give the authority's root certificate, as DER or as PEM in UTF-8, with --ca."


class Vouched(NamedTuple):
    """A reply that was checked."""

    reply: bytes
    root: bytes
    """The certificate that it leads to, in DER."""
    authority: str
    """That certificate's subject."""
    time: int
    """Seconds since the epoch."""


def read_roots(saved: bytes) -> list[x509.Certificate]:
    if b"-----BEGIN" not in saved:
        return [read_root(saved)]
    try:
        with warnings.catch_warnings(action="ignore"):  # about old roots in the system's bundle
            return x509.load_pem_x509_certificates(saved)
    except (ValueError, x509.InvalidVersion):
        raise VerificationError("the PEM text holds no valid certificate", hint=_ROOT_HINT) from None


def read_root(der: bytes) -> x509.Certificate:
    try:
        return x509.load_der_x509_certificate(der)
    except (ValueError, x509.InvalidVersion):
        raise VerificationError("the authority's root is not a certificate", hint=_ROOT_HINT) from None


def check(reply: bytes, data: bytes, roots: Sequence[x509.Certificate], nonce: int | None = None) -> Vouched:
    """That an authority under one of these roots stamped exactly `data`."""
    response = None
    with suppress(ValueError):
        response = tsp.decode_timestamp_response(reply)
    if response is None or response.status != tsp.PKIStatus.GRANTED:
        raise VerificationError(
            "the time stamp is not a granted RFC 3161 reply",
            hint="Check the authority's address, and that it takes SHA-256.",
        )
    # One at a time, to learn which of a bundle is worth keeping with the stamp.
    for root in roots:
        try:
            tsp.VerifierBuilder(roots=[root], nonce=nonce).build().verify_message(response, data)
        except (tsp.VerificationError, ValueError) as error:
            if "while verifying certificates" not in str(error):
                raise VerificationError(
                    f"the time stamp is refused: {error}", hint="It was not granted for this request."
                ) from None
        else:
            time = int(response.tst_info.gen_time.timestamp())
            return Vouched(reply, root.public_bytes(Encoding.DER), root.subject.rfc4514_string(), time)
    raise VerificationError("the time stamp is not signed under a trusted root", hint=_ROOT_HINT)


def stamp(data: bytes, url: str, roots: Sequence[x509.Certificate]) -> Vouched:
    """Ask the authority at `url`, and check its reply."""
    import httpx2

    request = tsp.TimestampRequestBuilder(data, tsp.HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query", "Accept-Encoding": "identity"}
    reply, hint = b"", "give the http or https address of an RFC 3161 authority"
    try:
        is_local = httpx2.URL(url).host in ("localhost", "127.0.0.1", "::1")
        with httpx2.stream(
            "POST",
            url,
            content=request.as_bytes(),
            headers=headers,
            timeout=_PATIENCE_SECONDS,
            trust_env=not is_local,
        ) as response:
            if response.status_code != 200:
                raise InterlockError(f"the authority answered HTTP {response.status_code}", hint=hint)
            for block in response.iter_raw():
                if len(reply := reply + block) > _MOST_BYTES:
                    raise InterlockError("the authority's reply is too large to be a time stamp", hint=hint)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise InterlockError(f"cannot reach the authority: {scrub(str(error))}", hint=hint) from None
    return check(reply, data, roots, request.nonce)
