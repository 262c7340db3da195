"""Which hosts on no list a person may be asked about, under `network.unlisted: ask`.

A question invites a yes. So none is put about the user's own machine or network, where one slip
would open a database or a cloud's metadata service. Those can be allowed only by typing them.
"""

from dataclasses import dataclass

from ...records import Denial
from .addresses import is_special
from .hosts import Endpoint, is_address

# A program that ignores the proxy looks a name up, and only then shows which port it wants. The
# container can hold its connection only on a port where it listens, so it listens on the usual ones
# of SSH, the web, mail, databases and git. Those of development servers are left to the project.
ASKED_PORTS = (22, 80, 443, 465, 587, 1433, 3306, 5432, 6379, 8443, 9418, 27017)

_LOCAL_ENDINGS = (".localhost", ".localdomain", ".local", ".internal", ".arpa")


@dataclass(frozen=True)
class Ask:
    """The attempt must wait for a person. Without their yes, `denial` holds."""

    target: Endpoint
    denial: Denial


def is_local(host: str) -> bool:
    """Whether a normalised host shows, with no lookup, that it is not on the public internet."""
    if is_address(host):
        return is_special(host)
    return "." not in host or host.endswith(_LOCAL_ENDINGS)
