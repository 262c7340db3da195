"""The certificate authority with which the broker ends TLS for one sandbox.

Only that sandbox's container trusts it, and its key exists only in this process's memory. So it
cannot be used against the host, or against another sandbox.
"""

import datetime
import functools
import ipaddress
import secrets
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..policy.network.hosts import is_address

_PEM = serialization.Encoding.PEM
_CACHED_HOSTS = 64


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


class CertificateAuthority:
    """`certificate` is its own, as PEM. `server_context(host)` lets us answer as that host."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"acp-sandbox {secrets.token_hex(4)}")
        draft = self._draft(self._name, self._key, is_authority=True)
        self.certificate = self._sign(draft).decode()
        # The cache is bounded because under a wildcard the agent can choose any number of names.
        self.server_context = functools.lru_cache(_CACHED_HOSTS)(self._server_context)

    def _server_context(self, host: str, protocol: str = "http/1.1") -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        name = (
            x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        )
        certificate = self._sign(
            self._draft(_name("acp-sandbox credential broker"), key, is_authority=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The relay reads only HTTP/1.1, so a client may choose HTTP/2 only to be refused in it.
        context.set_alpn_protocols([protocol])
        # `ssl` loads a key only from a file, so the leaf's passes through one, encrypted.
        password = secrets.token_hex(32).encode()
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(
                key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption) + certificate
            )
            context.load_cert_chain(file.name, password=password)
        return context

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        """A certificate yet to be signed, with all the extensions that strict verifiers demand."""
        now = datetime.datetime.now(datetime.UTC)
        # The clock of an engine's virtual machine lags after the host has slept.
        valid_from = now - datetime.timedelta(days=30)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder(
                self._name, subject, key.public_key(), x509.random_serial_number()
            )
            .not_valid_before(valid_from)
            .not_valid_after(now + datetime.timedelta(days=365))
            .add_extension(
                x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True
            )
            .add_extension(usage, critical=True)
            .add_extension(
                x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False
            )
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
                critical=False,
            )
        )

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
