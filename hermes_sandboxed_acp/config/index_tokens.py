"""Where the token of a package index is kept on the host, and which requests it is for."""

from typing import NamedTuple


class TokenSource(NamedTuple):
    """A place from which a token is read again at each start. It holds no secret itself."""

    # The format of that place: a key of `_READERS` in `network/index_tokens.py`.
    kind: str
    # A file's path, or `$NAME` for a variable.
    place: str
    # What the tool calls the index there, if it goes by a name.
    name: str = ""


class IndexToken(NamedTuple):
    url: str
    source: TokenSource
    # The patterns of the paths, on the host of `url`, to which the token is sent.
    paths: tuple[str, ...]
