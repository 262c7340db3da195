"""`--publish`, through the real command."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

from support.published import (
    ECHO_SERVERS,
    connect,
    exchange,
    listening_addresses,
    read_all,
    read_host_ports,
)
from support.rig import IMAGE

ALWAYS_WITH_IPV6 = ("podman-rootless", "kubernetes")


def test_servers_inside_are_published_on_the_hosts_loopback_alone(target, rig):
    flags = [f"--publish=0:{port}" for port in (7001, 7002, 7003, 7004)]
    running = rig.start(
        "exec", "--image", IMAGE, *flags, "--", "python3", "-c", ECHO_SERVERS, text=True
    )
    ports = read_host_ports(running.stderr, 4)
    listening = running.stdout.readline()
    assert listening.startswith("listening 7001 7002"), running.stderr.read()
    servers = {7001: b"127.0.0.1", 7002: b"0.0.0.0"}
    if "7003" in listening or target.name in ALWAYS_WITH_IPV6:
        servers[7003] = b"::1"

    for inside, address in servers.items():
        assert exchange(ports[inside], b"hello") == address + b"\nhelloend"
        assert listening_addresses(ports[inside]) == ["127.0.0.1"]

    # This is more than the window of either direction.
    data = os.urandom(5 << 20)
    with connect(ports[7001]) as client, ThreadPoolExecutor() as threads:
        echoed = threads.submit(read_all, client)
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert echoed.result() == b"127.0.0.1\n" + data + b"end"

    page = exchange(ports[7004], b"GET / HTTP/1.1\r\n\r\n")
    assert page.startswith(b"HTTP/1.1 502 ") and b"\r\nRefresh: 2\r\n" in page
    assert page.endswith(b"nothing in the sandbox listens on port 7004 yet.\n")
    assert exchange(ports[7004], b"\0\0\0\x08not HTTP") == b""

    with connect(ports[7001]) as left_open:
        assert left_open.recv(10) == b"127.0.0.1\n"
        running.stdin.close()
        assert running.wait(120) == 0
        assert read_all(left_open) == b""
    assert "Traceback" not in running.stderr.read()
