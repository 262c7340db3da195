"""An install under `allow --packages` against the host's, from one mirror with TLS and a token."""

import json
import subprocess
from collections.abc import Iterator

from common import fresh_rig
from harness import Row, at_most, medians
from support.mirror import Mirror, tools_path, write_files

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
}


def _seconds(done: subprocess.CompletedProcess[str]) -> float:
    assert done.returncode == 0, done.stderr
    return int(done.stdout) / 1e9


def rows() -> Iterator[Row]:
    with fresh_rig() as rig, Mirror(rig.folder, host="localhost") as mirror:
        uv_settings = f'index-url = "{mirror.with_login("/pypi/simple")}"\n'
        write_files(rig.home, {".npmrc": mirror.npmrc(), ".config/uv/uv.toml": uv_settings})
        rig.write({"package.json": json.dumps({"dependencies": dict.fromkeys(PACKAGES, "1")})})
        rig.configure(network=mirror.network)
        trust = dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(mirror.ca.path))
        env = rig.env | trust | {"PATH": tools_path()}
        flags = ("--packages", "npm,uv", "--files-from", mirror.files_url)
        granted = rig.cli("allow", *flags, env=env)
        assert granted.returncode == 0, granted.stderr

        for tool, (command, folder) in INSTALLS.items():
            script = "set -e" + TIMED.format(command, folder)
            options = {"cwd": rig.workspace, "env": env, "capture_output": True, "text": True}
            ours, floor = medians(
                lambda script=script: _seconds(rig.exec(script)),
                lambda script=script, options=options: _seconds(
                    subprocess.run(["sh", "-c", script], **options)
                ),
                rounds=7,
            )
            work = f"{tool} installs 200 small packages from a mirror on loopback, against the host"
            yield at_most(work, ours, floor, 1.2)
