"""Which certificate authorities are trusted, on the host and by each runtime in the container."""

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
_ALL_ROOTS, _ADDED_ROOTS, _JAVA_ROOTS = (
    f"{_FOLDER}/{name}" for name in ("roots.pem", "added.pem", "roots.jks")
)
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
)
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
_MAX_BUNDLE = 4 << 20

TRUST_ENV = {
    **dict.fromkeys(_BUNDLE_VARIABLES, f"{HOME}/{_ALL_ROOTS}"),
    "NODE_EXTRA_CA_CERTS": f"{HOME}/{_ADDED_ROOTS}",
    "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={HOME}/{_JAVA_ROOTS} -Djavax.net.ssl.trustStoreType=JKS",
}


def certificates_in(pem: bytes) -> list[bytes]:
    """As DER. Only certificates, so that a private key in the same file never reaches the container."""
    return [base64.b64decode(body) for body in _PEM.findall(pem)]


def read_ca_bundle(path: str) -> list[bytes]:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BUNDLE + 1)
        if len(content) <= _MAX_BUNDLE:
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
    import certifi

    files = filter(None, (certifi.where(), ssl.get_default_verify_paths().cafile))
    return list(
        dict.fromkeys(root for file in files for root in certificates_in(Path(file).read_bytes()))
    )


class HostTrust:
    """For the connections that the host itself verifies. Loading the roots is slow, so it waits for the first."""

    def __init__(self, added: Sequence[bytes]) -> None:
        self._added = added

    @functools.cached_property
    def context(self) -> ssl.SSLContext:
        # Not create_default_context: since Python 3.13 its strict mode rejects many companies' CAs.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=b"".join([*self._added, *_usual_roots()]))
        context.set_alpn_protocols(["http/1.1"])
        return context


def trust_files(added: Sequence[bytes]) -> dict[str, bytes]:
    """The files in HOME that TRUST_ENV names. Most of its variables replace a runtime's roots, so ours has them all."""
    roots = [*added, *_usual_roots()]
    return {_ALL_ROOTS: _pem(roots), _ADDED_ROOTS: _pem(added), _JAVA_ROOTS: _java_store(roots)}


def _pem(certificates: Sequence[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()


def _java_store(certificates: Sequence[bytes]) -> bytes:
    """JKS, which every JVM reads without a password; the image may have no keytool."""

    def string(text: str) -> bytes:
        return struct.pack("!H", len(text)) + text.encode()

    store = struct.pack("!III", 0xFEEDFEED, 2, len(certificates)) + b"".join(
        struct.pack("!I", 2)
        + string(str(alias))
        + bytes(8)
        + string("X.509")
        + struct.pack("!I", len(der))
        + der
        for alias, der in enumerate(certificates)
    )
    salt = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # fixed by the format
    return store + hashlib.sha1(salt + store, usedforsecurity=False).digest()
