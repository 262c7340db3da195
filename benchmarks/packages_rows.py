"""An install under `allow --packages` against the host's, from one mirror with TLS and a token."""

import itertools
import json
import subprocess
import time
from collections.abc import Iterator

from common import fresh_rig
from harness import Row, at_most, medians, show
from support.mirror import Mirror, tools_path, write_files
from support.rig import Rig

PACKAGES = [f"small{number}" for number in range(200)]
# Each round starts with no cache and no lock file. The install times itself, so that neither side
# counts the start of its shell or sandbox.
TIMED = """
manifest=$PWD/package.json; cd "$(mktemp -d)"; cp "$manifest" .
began=$(date +%s%N); {} >/dev/null; echo $(($(date +%s%N) - began))
test "$(ls {} | grep -c '^small[0-9]*\\(.py\\)\\?$')" = 200; rm -rf "$PWD"
"""
INSTALLS = {
    "npm": ("npm install --cache cache --no-audit --no-update-notifier", "node_modules"),
    "uv": (f"uv pip install -q --no-cache --target found {' '.join(PACKAGES)}", "found"),
    "pip": (
        f"python3 -m pip install -q --no-cache-dir --target found {' '.join(PACKAGES)}",
        "found",
    ),
}

# On loopback the install, the mirror and our proxy compete for the cores, and nothing waits.
DELAYS = {"on loopback": 0.0, "that answers after 50 ms": 0.05}


class DistantMirror(Mirror):
    delay = 0.0

    def _serve(self, exchange):
        time.sleep(self.delay)
        return super()._serve(exchange)


def _seconds(done: subprocess.CompletedProcess[str]) -> float:
    assert done.returncode == 0, done.stderr
    return int(done.stdout) / 1e9


def _times(rig: Rig, tool: str, host_env: dict[str, str]) -> list[float]:
    """The seconds that an install takes inside, and on the host."""
    script = "set -e" + TIMED.format(*INSTALLS[tool])
    options = {"cwd": rig.workspace, "env": host_env, "capture_output": True, "text": True}
    return medians(
        lambda: _seconds(rig.exec(script)),
        lambda: _seconds(subprocess.run(["sh", "-c", script], **options)),
        rounds=3 if tool == "pip" else 9,
    )


def _tunnelled(rig: Rig, mirror: DistantMirror, host_env: dict[str, str]) -> Iterator[Row]:
    """The floor: the hosts are allowed whole and the token is inside, so no request is read."""
    assert rig.cli("allow", "--forget", "--packages", "npm,pip,uv").returncode == 0
    hosts = [f"localhost:{server.port}" for server in (mirror.index, mirror.files)]
    settings = {name: (rig.home / name).read_text() for name in (".npmrc", ".config/uv/uv.toml")}
    rig.configure(network=mirror.network | {"allow": hosts}, home_files=settings)
    mirror.delay = 0.0
    for tool in ("npm", "uv"):
        ours, host = _times(rig, tool, host_env)
        work = f"{tool} installs them on loopback through a bare tunnel, against the host"
        yield Row(work, show(ours), show(host), f"{ours / host:.2f}x", "", None)


def rows() -> Iterator[Row]:
    with fresh_rig() as rig, DistantMirror(rig.folder, host="localhost") as mirror:
        uv_settings = f'index-url = "{mirror.with_login("/pypi/simple")}"\n'
        pip_settings = f"[global]\nindex-url = {mirror.with_login('/pypi/simple')}\n"
        write_files(rig.home, {".npmrc": mirror.npmrc(), ".config/uv/uv.toml": uv_settings})
        write_files(rig.home, {".config/pip/pip.conf": pip_settings})
        rig.write({"package.json": json.dumps({"dependencies": dict.fromkeys(PACKAGES, "1")})})
        rig.configure(network=mirror.network)
        trust = dict.fromkeys(
            ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "PIP_CERT"), str(mirror.ca.path)
        )
        env = rig.env | trust | {"PATH": tools_path(), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        flags = ("--packages", "npm,pip,uv", "--files-from", mirror.files_url)
        granted = rig.cli("allow", *flags, env=env)
        assert granted.returncode == 0, granted.stderr

        for tool, distance in itertools.product(INSTALLS, DELAYS):
            mirror.delay = DELAYS[distance]
            if tool == "pip" and mirror.delay:
                continue  # It fetches one file at a time, so the delay would hide all else.
            work = f"{tool} installs 200 small packages from a mirror {distance}, against the host"
            yield at_most(work, *_times(rig, tool, env), 1.2)
        yield from _tunnelled(rig, mirror, env)
