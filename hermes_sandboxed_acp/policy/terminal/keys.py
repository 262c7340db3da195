"""Finds Ctrl-] in what the user types. It opens our own screen, whatever the program does.

A program may choose how the terminal encodes keys, so every encoding that it can choose is here.
"""

import re

ATTENTION_KEY, ATTENTION_KEY_NAME = b"\x1d", "Ctrl-]"

# Ctrl-5 is the same key to a terminal, and the one that many layouts have. Their codes are 93 and
# 53. The modifiers are 1 plus 4 for Ctrl, plus 64 for Caps Lock and 128 for Num Lock.
_KEY, _CTRL = b"(?:93|53)", b"(?:5|69|133|197)"
_ATTENTION = re.compile(
    rb"\x1d"
    rb"|\x1b\[27;%b;%b~"  # xterm's modifyOtherKeys
    rb"|\x1b\[%b[0-9:]{0,16};%b(?::[12])?(?:;[0-9:]{0,16})?u"  # kitty's protocol
    % (_CTRL, _KEY, _KEY + b"(?![0-9])", _CTRL)
)


def split_at_attention_key(typed: bytes) -> tuple[bytes, bytes, bytes]:
    """What came before the key, the key, and the rest, as `bytes.partition` gives them."""
    found = _ATTENTION.search(typed)
    if not found:
        return typed, b"", b""
    return typed[: found.start()], found[0], typed[found.end() :]
