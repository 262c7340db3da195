"""Which certificate authorities are trusted, on the host and by each runtime in the container.

Programs inside must trust the broker's CA and the user's `network.ca_bundle`. The image is
read-only and each runtime looks elsewhere, so we write bundles to HOME and name them in variables.
"""

import base64
import functools
import hashlib
import re
import ssl
import struct
from collections.abc import Sequence
from pathlib import Path

from ..channel.host import HOME
from ..errors import UsageError

_FOLDER = ".acp-sandbox"
_ALL_ROOTS = f"{_FOLDER}/roots.pem"
_ADDED_ROOTS = f"{_FOLDER}/added.pem"
_JAVA_ROOTS = f"{_FOLDER}/roots.jks"
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
    "HEX_CACERTS_PATH",
    "NIX_SSL_CERT_FILE",
)
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
_MAX_BUNDLE = 4 << 20

TRUST_ENV = {
    **dict.fromkeys(_BUNDLE_VARIABLES, f"{HOME}/{_ALL_ROOTS}"),
    "NODE_EXTRA_CA_CERTS": f"{HOME}/{_ADDED_ROOTS}",
    "JAVA_TOOL_OPTIONS": (
        f"-Djavax.net.ssl.trustStore={HOME}/{_JAVA_ROOTS} -Djavax.net.ssl.trustStoreType=JKS"
    ),
}


def certificates_in(pem: bytes) -> list[bytes]:
    """The certificates as DER. A private key in the same file is left out of the result."""
    return [base64.b64decode(body) for body in _PEM.findall(pem)]


def read_ca_bundle(path: str) -> list[bytes]:
    """The certificates of `network.ca_bundle`, as DER. Raises UsageError."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BUNDLE + 1)
        if len(content) <= _MAX_BUNDLE:
            # A file without PEM is taken for DER. OpenSSL then tells us whether it can be used.
            certificates = certificates_in(content) or [content]
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
                cadata=b"".join(certificates)
            )
            return certificates
        cause = "it is larger than 4 MiB"
    except (ssl.SSLError, ValueError):
        cause = "it does not hold certificates as PEM (in ASCII or UTF-8) or DER"
    except OSError as error:
        cause = str(error.strerror)
    remedy = "Set it to a readable file with your CA's certificate, or remove the key."
    raise UsageError("bad_config", f"network.ca_bundle: cannot use {path}: {cause}.", remedy)


def _usual_roots() -> list[bytes]:
    """Mozilla's roots and those of the host's OpenSSL, each once."""
    import certifi

    roots = []
    for file in (certifi.where(), ssl.get_default_verify_paths().cafile):
        if file:
            roots += certificates_in(Path(file).read_bytes())
    return list(dict.fromkeys(roots))


class HostTrust:
    """How the host verifies servers. Loading the roots is slow, so it waits for the first use."""

    def __init__(self, added: Sequence[bytes]) -> None:
        self._added = added

    @functools.cached_property
    def context(self) -> ssl.SSLContext:
        # This also checks the chain and the name. We avoid `create_default_context` because since
        # Python 3.13 its strict mode rejects many companies' CAs.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Users are often given only their company's intermediate certificate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=b"".join([*self._added, *_usual_roots()]))
        context.set_alpn_protocols(["http/1.1"])
        return context


def trust_files(added: Sequence[bytes]) -> dict[str, bytes]:
    """The files in HOME that TRUST_ENV names.

    Most of those variables replace a runtime's roots, so the bundle holds the usual ones too.
    """
    roots = [*added, *_usual_roots()]
    return {_ALL_ROOTS: _pem(roots), _ADDED_ROOTS: _pem(added), _JAVA_ROOTS: _java_store(roots)}


def _pem(certificates: Sequence[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()


def _java_store(certificates: Sequence[bytes]) -> bytes:
    """A trust store in the JKS format, which every JVM reads without a password.

    We write it ourselves because neither the host nor the image need have `keytool`.
    """

    def string(text: str) -> bytes:
        return struct.pack("!H", len(text)) + text.encode()

    magic, version, trusted_certificate_tag, no_date = 0xFEEDFEED, 2, 2, bytes(8)
    entries = [
        struct.pack("!I", trusted_certificate_tag)
        + string(str(alias))
        + no_date
        + string("X.509")
        + struct.pack("!I", len(der))
        + der
        for alias, der in enumerate(certificates)
    ]
    store = struct.pack("!III", magic, version, len(entries)) + b"".join(entries)
    # The store ends in a checksum over Java's default password and a phrase that the format fixes.
    salt = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
    return store + hashlib.sha1(salt + store, usedforsecurity=False).digest()
