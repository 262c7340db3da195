"""Reads the passwords that `mvn --encrypt-password` of Maven 3 writes, as `{BASE64}`."""

import base64
import hashlib
import re

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_ENCRYPTED = re.compile(r"(?<!\\)\{([A-Za-z0-9+/=]+)\}")
# Maven encrypts the master password with this fixed one.
_KEY_OF_THE_MASTER = "settings.security"


def decrypted(password: str, master: str) -> str:
    """`master` is as settings-security.xml has it. Raises ValueError."""
    if not (master and _ENCRYPTED.search(password)):
        return password
    return _decrypt(password, _decrypt(master, _KEY_OF_THE_MASTER))


def _decrypt(text: str, passphrase: str) -> str:
    """The bytes are a salt of eight, the length of a filler, the AES blocks, and that filler."""
    if not (match := _ENCRYPTED.search(text)):
        raise ValueError("the master password is not encrypted")
    data = base64.b64decode(match[1])
    salt, blocks = data[:8], data[9 : len(data) - data[8]]
    digest = hashlib.sha256(passphrase.encode() + salt).digest()
    decryptor = Cipher(algorithms.AES(digest[:16]), modes.CBC(digest[16:])).decryptor()
    padded = decryptor.update(blocks) + decryptor.finalize()
    return padded[: -padded[-1]].decode()
