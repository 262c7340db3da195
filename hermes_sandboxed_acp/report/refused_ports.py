"""Words the remedy for a program that dialled `localhost` inside, and meant the host's.

The container's kernel refuses such a connection, so neither the supervisor nor the proxy sees it.
Only the program's own complaint shows it. That is hostile text, of which just a number is kept.
"""

import errno
import re
import socket
from collections.abc import Iterable

# A complaint holds one of these, as in "Failed to connect to" or "Connection refused".
HINTS = (b"onnect ", b"refused")

_FAILURE = r"(?i)refused|failed|n't connect|not connect"
# Programs put little between the two: `:`, `/`, ` port `, `', port=` or `), port `.
_OWN_PORT = r"(?:localhost|127\.0\.0\.1|::1)\W{1,4}(?:port\W)?(\d{1,5})(?=[^\w.]|\.\D)"


def refused_port_in(line: str) -> int | None:
    """The port of the loopback that this line of output says could not be reached."""
    # Our own refusals come with their remedy.
    if "acp-sandbox refused" in line or not re.search(_FAILURE, line):
        return None
    found = re.search(_OWN_PORT, line, re.ASCII)
    return int(found[1]) if found and 0 < int(found[1]) < 1 << 16 else None


def refused_ports_notice(ports: Iterable[int], publish: Iterable[str]) -> str:
    """Only a port that is in use on the host is named, and only if it is not published.

    Any other was meant for a server inside that had not yet started, so the flag is bad advice.
    """
    from ..policy.network.published_ports import parse_published  # It loads the egress policy.

    published = {port for entry in publish for port in parse_published(entry)}
    meant = [f"localhost:{port}" for port in ports if port not in published and _is_in_use(port)]
    if not meant:
        return ""
    flags = " ".join(f"--allow {target}" for target in meant)
    return (
        f"A program found nothing at {', '.join(meant)}: the sandbox has a localhost of its own. "
        f"To let it reach this machine's, pass {flags} or add it to network.allow."
    )


def _is_in_use(port: int) -> bool:
    """The agent chose the port, so nothing is sent to it: a failure to bind it is the sign."""
    for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
        try:
            with socket.socket(family) as probe:
                probe.bind((address, port))
        except OSError as error:
            # A port below 1024 cannot be tried, and may well be in use.
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return True
    return False
