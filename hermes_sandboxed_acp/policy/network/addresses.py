"""Which addresses are not the public internet. Listed here because `is_global` differs between Python releases."""

import functools
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

_SPECIAL = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",  # Azure's platform service, in public space
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    # All of IPv6 outside 2000::/3
    "::/3",
    "4000::/2",
    "8000::/1",
    # Teredo and other protocol assignments, 6to4, documentation
    "2001::/23",
    "2002::/16",
    "2001:db8::/32",
    "3fff::/20",
)
_NAT64 = IPv6Network("64:ff9b::/96")


@functools.cache
def _special_networks() -> list[IPv4Network | IPv6Network]:
    return [ip_network(network) for network in _SPECIAL]


def is_special(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return any(address in network for network in _special_networks())
