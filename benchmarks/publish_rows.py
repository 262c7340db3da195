"""A server behind a published port, beside the same server on the host."""

import subprocess
import sys
from collections.abc import Iterator

from common import fresh_rig
from harness import Row, medians, show
from support.published import connect, read_host_ports
from support.rig import IMAGE

# A client sends a number, and gets that many bytes.
SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print(listener.getsockname()[1], flush=True)
while True:
    with listener.accept()[0] as client:
        client.sendall(bytes(int(client.recv(20))))
"""
WORKS = {"A new connection and a 1 kB answer": (1000, 200), "A download of 50 MB": (50_000_000, 7)}


def _fetch(port: int, size: int) -> None:
    with connect(port) as client:
        client.sendall(b"%d" % size)
        assert sum(map(len, iter(lambda: client.recv(1 << 20), b""))) == size


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        flags = ("--image", IMAGE, "--publish", "0:7001")
        inside = rig.start("exec", *flags, "--", "python3", "-c", SERVER, 7001, text=True)
        published = read_host_ports(inside.stderr, 1)[7001]
        inside.stdout.readline()
        host = rig.start("-c", SERVER, 0, program=[sys.executable], stderr=subprocess.DEVNULL)
        direct = int(host.stdout.readline())
        for work, (size, rounds) in WORKS.items():
            ours, baseline = medians(
                lambda size=size: _fetch(published, size),
                lambda size=size: _fetch(direct, size),
                rounds=rounds,
            )
            result = f"{ours / baseline:.1f}x"
            yield Row(f"{work}, through `--publish`", show(ours), show(baseline), result, "", None)
        inside.terminate()
        inside.wait()
