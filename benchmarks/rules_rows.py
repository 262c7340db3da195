"""What it costs to end TLS and judge each request: a large download, and many small ones."""

from collections.abc import Iterator

from common import fresh_rig, under_srt
from harness import Row, medians, show
from support.tls import PrivateCA, Server, own_address
from turn_rows import DOWNLOAD_MB, _send_file

SMALL_REQUESTS = 1000
_SMALL_FILE = bytes(4 << 10)


def _respond(exchange) -> None:
    if exchange.path.startswith("/files/small"):
        return exchange.reply(_SMALL_FILE)
    _send_file(exchange)


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        ca, address = PrivateCA(rig.workspace), own_address()
        names = ("rules.test", "tunnel.test")
        rig.configure(
            network={
                "allow": names,
                "hosts": dict.fromkeys(names, address),
                "ca_bundle": str(ca.path),
                "rules": [{"host": "rules.test", "methods": ["GET"], "paths": ["/files/**"]}],
            }
        )
        # It prints the seconds of each request, and keeps one connection for them all.
        curl = "curl -sSf -o /dev/null -w '%{time_total} '"

        def ours(url: str) -> float:
            done = rig.exec(f"{curl} '{url}'")
            done.check_returncode()
            return sum(map(float, done.stdout.split()))

        def theirs() -> float:
            script = f"{curl} --noproxy '' --cacert {ca.path} https://{address}/files/large"
            return float(under_srt(rig, "sh", "-c", script, allow=(address,)))

        small = f"files/small-[1-{SMALL_REQUESTS}]"
        with Server(_respond, tls=ca.server_context(*names, address), address=address, port=443):
            large, srt, judged, tunnelled = medians(
                lambda: ours("https://rules.test/files/large"),
                theirs,
                lambda: ours(f"https://rules.test/{small}"),
                lambda: ours(f"https://tunnel.test/{small}"),
                rounds=3,
            )
    speeds = (f"{(DOWNLOAD_MB << 20) / 1e6 / seconds:.0f} MB/s" for seconds in (large, srt))
    ratio = srt / large
    work = "HTTPS download, under rules, against `srt`"
    yield Row(work, *speeds, f"{ratio:.2f}x", "at least 0.8x", ratio >= 0.8)
    each, floor = judged / SMALL_REQUESTS, tunnelled / SMALL_REQUESTS
    work = "A small HTTPS request under rules, against a tunnelled one"
    yield Row(work, show(each), show(floor), f"{show(each - floor)} more", "", None)
