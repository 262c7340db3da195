"""What `allow --packages` found out for one tool. It holds no secret."""

from dataclasses import dataclass, field

from ..config.index_tokens import TokenSource


@dataclass(frozen=True)
class Index:
    # As the tool spells it, without a user name or password.
    url: str
    # What may be read, here and wherever the files are. See `policy/network/index_urls.py`.
    places: tuple[str, ...]
    token: TokenSource | None = None


@dataclass(frozen=True)
class PackageGrant:
    indexes: tuple[Index, ...]
    # The places that the user named with `--files-from`.
    files_from: tuple[str, ...] = ()
    # The private address that each name had when the user was told of it.
    pins: dict[str, str] = field(default_factory=dict)
    # The tool's settings in the container, by their paths in HOME.
    home_files: dict[str, str] = field(default_factory=dict)
    # Settings for a kindred tool, which yield to those of that tool's own grant.
    kindred_files: dict[str, str] = field(default_factory=dict)

    @property
    def places(self) -> list[str]:
        found = (place for index in self.indexes for place in index.places)
        return list(dict.fromkeys((*found, *self.files_from)))
