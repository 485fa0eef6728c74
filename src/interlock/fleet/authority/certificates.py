"""The fleet's X.509 certificates, and the TLS settings that go with them. Certificates travel as DER."""

import ssl
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from msgspec import Struct

from interlock.gate.actions import now_ms

GATEWAY_NAME = "gateway.interlock.invalid"
"""Every gateway's, whatever address it is reached at. No node's certificate has a host name."""
LIFETIME_MS = 24 * 3600 * 1000
_SLOW_CLOCK_MS = 3600 * 1000
_ALWAYS = datetime(2000, 1, 1, tzinfo=UTC)
_NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


class Facts(Struct, frozen=True):
    name: str
    key: bytes
    expires: int

    @property
    def is_due(self) -> bool:
        """Past half its life, or issued by a clock that was ahead and has been put right."""
        return not LIFETIME_MS / 2 <= self.expires - now_ms() <= LIFETIME_MS + _SLOW_CLOCK_MS


def read(certificate: bytes) -> Facts:
    parsed = x509.load_der_x509_certificate(certificate)
    if not isinstance(key := parsed.public_key(), Ed25519PublicKey):
        raise ValueError("the key is not Ed25519")
    name = "".join(str(each.value) for each in parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME))
    return Facts(name, key.public_bytes_raw(), int(parsed.not_valid_after_utc.timestamp() * 1000))


def is_issued_by(certificate: bytes, root: bytes) -> bool:
    """By name only. It says whether a certificate is out of date, and never whether to trust it."""
    return x509.load_der_x509_certificate(certificate).issuer == x509.load_der_x509_certificate(root).subject


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def authority_name(key: Ed25519PublicKey) -> str:
    return f"interlock-{key.public_bytes_raw()[:8].hex()}"


def _issue(signer: Ed25519PrivateKey, name: str, key: Ed25519PublicKey, *use: x509.ExtensionType) -> bytes:
    """With no `use`, for an authority."""
    now, is_authority = datetime.fromtimestamp(now_ms() / 1000, UTC), not use
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        **dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment"), False),
        **dict.fromkeys(("key_agreement", "crl_sign", "encipher_only", "decipher_only"), False),
    )
    builder = (
        x509.CertificateBuilder()
        .issuer_name(_name(authority_name(signer.public_key())))
        .subject_name(_name(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_ALWAYS if is_authority else now - timedelta(milliseconds=_SLOW_CLOCK_MS))
        .not_valid_after(_NO_EXPIRY if is_authority else now + timedelta(milliseconds=LIFETIME_MS))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    for extension in use:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, None).public_bytes(Encoding.DER)


def for_authority(signer: Ed25519PrivateKey, key: Ed25519PublicKey) -> bytes:
    return _issue(signer, authority_name(key), key)


def for_node(signer: Ed25519PrivateKey, name: str, key: bytes) -> bytes:
    only_dials = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
    return _issue(signer, name, Ed25519PublicKey.from_public_bytes(key), only_dials)


def private_text(key: Ed25519PrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _context(protocol: ssl._SSLMethod, roots: Sequence[bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=b"".join(roots))
    return context


def present(context: ssl.SSLContext, key: Ed25519PrivateKey, chain: Sequence[bytes], folder: str) -> None:
    """`ssl` reads keys only from files. `folder` is one that no sandbox shows."""
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".tls-") as file:
        file.write(private_text(key) + "".join(map(ssl.DER_cert_to_PEM_cert, chain)))
        file.flush()
        context.load_cert_chain(file.name)


def gateway_tls(
    signer: Ed25519PrivateKey, succession: Sequence[bytes], roots: Sequence[bytes], folder: str
) -> tuple[ssl.SSLContext, bytes]:
    """With a new key, and its certificate. A peer that has none is let in, but can only apply for one."""
    context, key = _context(ssl.PROTOCOL_TLS_SERVER, roots), Ed25519PrivateKey.generate()
    context.verify_mode, context.num_tickets = ssl.CERT_OPTIONAL, 0
    only_listens = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    host = x509.SubjectAlternativeName([x509.DNSName(GATEWAY_NAME)])
    certificate = _issue(signer, "gateway", key.public_key(), only_listens, host)
    present(context, key, [certificate, *succession], folder)
    return context, certificate


def node_tls(root: bytes) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, [root])
    context.hostname_checks_common_name = False  # which is where a node's name stands
    return context
