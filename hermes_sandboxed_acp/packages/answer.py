"""What a tool says about its indexes, before any of them has been contacted."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from ..config.index_tokens import TokenSource
from ..network.index_tokens import read_token
from ..policy.network.index_urls import place_below, split_login
from .file_hosts import Probe
from .grant import Index
from .host_tools import HostTools

# It fetches a sample through the probe, and returns whether it learnt where the files are.
FindFiles = Callable[[Probe], Awaitable[bool]]


@dataclass
class Answer:
    tools: HostTools
    indexes: dict[Index, FindFiles | None] = field(default_factory=dict)
    home_files: dict[str, str] = field(default_factory=dict)
    kindred_files: dict[str, str] = field(default_factory=dict)
    # The further settings of each kindred tool, for when the host lacks it and this one stands in.
    stand_in_files: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(
        self,
        label: str,
        written: str,
        sources: Iterable[TokenSource],
        find_files: FindFiles | None,
        places: Callable[[str], tuple[str, ...]] = lambda url: (place_below(url),),
    ) -> Index | None:
        """Takes the index at `written`, with the first of `sources` that has its token.

        One that cannot be granted gets a note, which calls it `label`: its address may hold a
        password in a form that we could not take out.
        """
        url, login = split_login(written.strip())
        try:
            place_below(url)
        except ValueError as error:
            self.notes.append(f"Left out {label}, because {error}.")
            return None
        token = next((each for each in sources if read_token(url, each, self.tools.environ)), None)
        if login and not token:
            self.notes.append(f"Could not find where the password of {url} is kept; none is sent.")
        index = Index(url, places(url), token)
        self.indexes.setdefault(index, find_files)
        return index


def logins_in(
    tools: HostTools, variables: Iterable[str], files: Iterable[str]
) -> list[TokenSource]:
    """The sources of a tool that takes a password from the index's URL, or else from .netrc."""
    places = (*(f"${name}" for name in variables), *files)
    netrc = tools.settings_files(tools.environ.get("NETRC") or tools.home / ".netrc")
    return [
        *(TokenSource("url", place) for place in places),
        *(TokenSource("netrc", file) for file in netrc),
    ]
