"""Learns from an index where its files are, by following the links and redirects for one sample.

The index may name any public place. It may not lead into the user's own network: for that, the
user must name the place with `--files-from`.
"""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from ..policy.network.index_urls import covers, origin_of, path_of, place_like
from .grant import Index
from .index_client import IndexClient, Reply, Unreachable

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)


class Page(NamedTuple):
    url: str
    text: str


class Probe:
    """Gathers the `places` of one index. Each method raises Unreachable."""

    def __init__(self, index: Index, client: IndexClient, files_from: Sequence[str]) -> None:
        self.index, self.client, self._files_from = index, client, files_from
        self.places = list(index.places)

    async def add(self, place: str) -> None:
        """Takes a place that the index has named."""
        await self._check(place)
        if not self._is_known(place.replace("*", "x")):
            self.places.append(place)

    async def read(self, url: str, package: str, accept: str) -> Page:
        """A page about `package`, which is empty if the index has none."""
        hops, reply = await self._fetch(url, package, accept)
        # A redirect that drops the package's name leads to something else, such as a sign-in.
        if reply.status != 200 or package not in unquote(path_of(hops[-1]).partition("?")[0]):
            return Page(url, "")
        await self._add_like(hops[1:] if package else [], package)
        return Page(hops[-1], reply.text)

    async def follow(self, url: str, package: str) -> None:
        """Takes the place of a file of `package`, and each place to which that leads."""
        await self._add_like([url], package)
        hops, reply = await self._fetch(url, package)
        if reply.status == 200 and "html" not in reply.headers.get("content-type", ""):
            await self._add_like(hops[1:], package)

    async def _add_like(self, urls: Sequence[str], package: str) -> None:
        for url in urls:
            if not self._is_known(url):
                await self.add(_place_like(url, package))

    async def _fetch(self, url: str, package: str, accept: str = "") -> tuple[list[str], Reply]:
        """Each URL on the way, and the last reply."""
        hops = [url]
        while len(hops) <= _MAX_REDIRECTS:
            await self._check(_place_like(hops[-1], package))
            reply = await self.client.get(hops[-1], self.index, accept)
            if reply.status == 401:
                cause = "refused the token" if self.index.token else "wants a token; none was found"
                raise Unreachable(f"{origin_of(hops[-1])} {cause}.")
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return hops, reply
            hops.append(urljoin(hops[-1], reply.headers["location"]))
        raise Unreachable(f"{origin_of(url)} redirects more than {_MAX_REDIRECTS} times.")

    async def _check(self, place: str) -> None:
        """An index must not be able to point the sandbox at the user's network (G2)."""
        if origin_of(place) in map(origin_of, (self.index.url, *self._files_from)):
            return
        if address := await self.client.private_address(place):
            raise Unreachable(
                f"It sends files from {origin_of(place)}, at the private address {address}. "
                f"If you expect that, add --files-from {origin_of(place)}."
            )

    def _is_known(self, url: str) -> bool:
        return any(covers(place, url) for place in self.places)


def _place_like(url: str, package: str) -> str:
    try:
        return place_like(url, package)
    except ValueError as error:
        raise Unreachable(f"It links to a file that cannot be fetched: {error}.") from None
