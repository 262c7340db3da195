"""Which IP addresses are not the public internet.

An allowed name that resolves to one of these would lead to the user's machine, their LAN or a
cloud's metadata service. The ranges are listed here because `ipaddress`'s own `is_global` differs
between Python releases.
"""

import functools
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

# A connection to any of these arrives at a listener on 127.0.0.1.
THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0")

_SPECIAL = (
    "0.0.0.0/8",  # this host
    "10.0.0.0/8",  # private
    "100.64.0.0/10",  # carrier-grade NAT, and many VPNs
    "127.0.0.0/8",  # loopback
    "168.63.129.16/32",  # Azure's platform service, in public space
    "169.254.0.0/16",  # link-local, with the clouds' metadata services
    "172.16.0.0/12",  # private
    "192.0.0.0/24",  # protocol assignments
    "192.0.2.0/24",  # documentation
    "192.88.99.0/24",  # 6to4 relays
    "192.168.0.0/16",  # private
    "198.18.0.0/15",  # benchmarking
    "198.51.100.0/24",  # documentation
    "203.0.113.0/24",  # documentation
    "224.0.0.0/3",  # multicast, reserved and broadcast
    # The next three are all of IPv6 outside 2000::/3, the only block that is routed publicly.
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",  # Teredo and other protocol assignments
    "2002::/16",  # 6to4
    "2001:db8::/32",  # documentation
    "3fff::/20",  # documentation
)
_NAT64 = IPv6Network("64:ff9b::/96")


@functools.cache
def _special_networks() -> list[IPv4Network | IPv6Network]:
    return [ip_network(network) for network in _SPECIAL]


def is_special(text: str) -> bool:
    """An IPv4 address that is wrapped in IPv6 is judged as the IPv4 address that it leads to."""
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return any(address in network for network in _special_networks())
