"""The one check of which network interfaces lead out of the container.

This is no program of its own. The supervisor, the pod's programs and the doctor's probe are each
joined with it when they are sent.
"""

from __future__ import annotations

import fcntl
import socket
import struct

SIOCGIFFLAGS, IFF_UP = 0x8913, 1
IFREQ = struct.Struct("16sH22x")  # This is the kernel's `struct ifreq`: a name, then its flags.


def outward_interfaces() -> dict[str, int]:
    """The flags of each interface that is up, apart from loopback.

    Some kernels put tunnel devices into every network namespace, but those are down.
    """
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            if name != "lo":
                answer = fcntl.ioctl(handle, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
                flags = IFREQ.unpack(answer)[1]
                if flags & IFF_UP:
                    found[name] = flags
    return found
