r"""Says whether two names may be one file.

A rule about `.vscode` is worth nothing if the host's file system opens the same folder for
`.VSCODE`. We cannot know which file system a change will end up on, since a patch or a commit
travels, so every rule compares names in a form that erases each difference that a common file
system ignores:

    case, by Unicode's rules    .VSCODE, .v\u017fcode (a long s)    APFS, NTFS, ext4 with casefold
    normalisation               caf\u00e9 and cafe\u0301            APFS, HFS+
    invisible characters        .g\u200cit                          HFS+, ext4 with casefold
    trailing dots and spaces    ".envrc. "                          Windows
    the default stream          .env::$DATA                         NTFS
    short names                 GIT~1, VSCODE~1                     NTFS, FAT

The folded form is only for comparing. Never open it or show it.
"""

import re
import unicodedata

# Unicode's default-ignorable code points. They include the sixteen that HFS+ leaves out.
_INVISIBLE = (
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_DEFAULT_STREAMS = ("::$data", "::$index_allocation", ":$i30:$index_allocation")

# Windows makes the short name of `.vscode` by dropping the dot and adding a number. It cuts a
# longer name to six letters, and such a short name cannot be traced back from its text.
_SHORT_NAME = r"([a-z0-9]{1,6})~[1-4]"


def fold(path: str) -> str:
    """The form in which two spellings of one name, or of one relative path, are equal.

    >>> fold("Src/.VSCode./tasks.json") == fold("src/VSCODE~1/Tasks.json")
    True
    """
    # A scan calls this for every file, and nearly every name needs only its case lowered.
    folded = path.lower() if path.isascii() else fold_letters(path)
    if "~" in folded or ":" in folded or "./" in folded or " /" in folded or folded[-1:] in ". ":
        return "/".join(map(_without_windows_spellings, folded.split("/")))
    return folded


def fold_letters(text: str) -> str:
    """The part of `fold` that leaves punctuation alone, and so also suits a glob pattern."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", re.sub(_INVISIBLE, "", text))
    # Some file systems compare in upper case, where a dotless i equals an i. Others use Unicode's
    # case folding, where a capital sharp s equals "ss". Doing both covers both.
    return unicodedata.normalize("NFC", decomposed.upper().casefold())


def folded_name(path: str) -> str:
    """The last name of `path`, folded."""
    return fold(path.rpartition("/")[2])


def _without_windows_spellings(name: str) -> str:
    for stream in _DEFAULT_STREAMS:
        name = name.removesuffix(stream)
    name = name.rstrip(". ") or name  # `..` stays what it is
    short = re.fullmatch(_SHORT_NAME, name)
    return f".{short[1]}" if short else name
