"""What a running sandbox adds to a message and a download."""

import os
import subprocess
import sys
from collections.abc import Iterator

from common import fresh_rig, under_srt
from harness import Row, medians, show
from start_rows import TRIVIAL_AGENT
from support.rig import IMAGE
from support.tls import PrivateCA, Server, own_address

MEGABYTE = bytes(1 << 20)
DOWNLOAD_MB = 500


def _round_trip() -> Row:
    def ping(process: subprocess.Popen, method: bytes = b"_ping") -> None:
        process.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"%s","params":{}}\n' % method)
        process.stdin.flush()
        assert b"result" in process.stdout.readline()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        fresh_rig() as rig,
        subprocess.Popen([sys.executable, *TRIVIAL_AGENT[1:]], **pipes) as direct,
    ):
        served = rig.start("serve", "--image", IMAGE, "--", *TRIVIAL_AGENT)
        ping(served, b"initialize")
        ours, floor = medians(lambda: ping(served), lambda: ping(direct), rounds=2000, warm_up=200)
    work, more = "Message round trip through `serve`, against a pipe", ours - floor
    return Row(
        work, show(ours), show(floor), f"{show(more)} more", "at most 1 ms more", more <= 0.001
    )


def _send_file(exchange) -> None:
    exchange.send_response(200)
    exchange.send_header("Content-Length", str(DOWNLOAD_MB << 20))
    exchange.end_headers()
    for _ in range(DOWNLOAD_MB):
        exchange.wfile.write(MEGABYTE)


def _downloads() -> Iterator[Row]:
    with fresh_rig() as rig:
        ca, address = PrivateCA(rig.workspace), own_address()
        names = ("tunnel.test", "broker.test")
        rig.configure(
            network={
                "allow": names,
                "hosts": dict.fromkeys(names, address),
                "ca_bundle": str(ca.path),
            },
            credentials=[{"env": "BENCHMARK_KEY", "hosts": ["broker.test"]}],
        )
        curl = "curl -sSf -o /dev/null -w '%{time_total}'"

        def ours(name: str) -> float:
            script = f'{curl} -H "x-api-key: $BENCHMARK_KEY" https://{name}/'
            done = rig.exec(script, env={"BENCHMARK_KEY": os.urandom(20).hex()})
            done.check_returncode()
            return float(done.stdout)

        def theirs() -> float:
            script = f"{curl} --noproxy '' --cacert {ca.path} https://{address}/"
            return float(under_srt(rig, "sh", "-c", script, allow=(address,)))

        with Server(_send_file, tls=ca.server_context(*names, address), address=address, port=443):
            *taken, srt = medians(lambda: ours(names[0]), lambda: ours(names[1]), theirs, rounds=3)
    for kind, seconds, target in zip(("tunnelled", "brokered"), taken, (1, 1), strict=True):
        speeds = (f"{(DOWNLOAD_MB << 20) / 1e6 / each:.0f} MB/s" for each in (seconds, srt))
        ratio = srt / seconds
        yield Row(
            f"HTTPS download, {kind}, against `srt`",
            *speeds,
            f"{ratio:.2f}x",
            f"at least {target:g}x",
            ratio >= target,
        )


def rows() -> Iterator[Row]:
    yield _round_trip()
    yield from _downloads()
