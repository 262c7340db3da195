"""The `login` keys: how a subscriber signs in."""

from dataclasses import dataclass

from .values import additive, relative_path, scalar, text, words


@dataclass(frozen=True)
class Login:
    command: tuple[str, ...] = scalar(words, ())
    hosts: tuple[str, ...] = additive(text)
    files: tuple[str, ...] = additive(relative_path)
