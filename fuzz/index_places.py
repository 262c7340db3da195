"""What must hold of the places that an index's own links can open."""

from hermes_sandboxed_acp.policy.network import index_urls
from hermes_sandboxed_acp.policy.network.url_paths import check_glob

SEEDS = [
    b"https://files.example/packages/3f/9a/left-1.0.whl#sha256=00",
    b"http://me:pw@Files.example:8080/x/%2e%2e/*/left/y.tgz?signed=/z",
    b"https://[fd00::1]/@corp%2fleft/-/left.tgz",
]


def check_index_places(data):
    """A link opens one host, never a wildcard of hosts, by a valid glob, and keeps no password."""
    url = data.decode(errors="surrogateescape")
    try:
        place = index_urls.place_like(url, "left")
    except ValueError:
        return False
    host = index_urls.endpoint_of(place)
    assert host == index_urls.endpoint_of(url) and host.port and "*" not in host.host
    assert not index_urls.split_login(place)[1]
    path = index_urls.path_of(place)
    assert path.endswith("/**") and path.count("**") == 1
    check_glob(path)
    return True
