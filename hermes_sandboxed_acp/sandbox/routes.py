"""Tells a running container of the hosts that have been allowed since it started.

The container asks about each name that it looks up, so most programs need none of this. It is for
those that look nothing up: they dial `localhost`, or an address that they have kept.
"""

import asyncio
from collections.abc import Callable, Iterable

from ..channel.host import Channel
from ..policy.network.decision import allowed_endpoints

_SECONDS = 1


async def send_new_routes(added: Callable[[], Iterable[str]], channel: Channel) -> None:
    """Runs until it is cancelled. No route is taken back: the host judges each connection."""
    sent: set[str] = set()
    while not channel.failure:
        new = set(added()) - sent
        for host, port in allowed_endpoints(new):
            channel.send_route(host, [port])
        sent |= new
        await asyncio.sleep(_SECONDS)
