"""Junie's and Cursor's Dockerfiles, on archives of the vendors' layout with a scripted agent."""

import hashlib
import io
import os
import secrets
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.rig import IMAGE, engine, eventually
from support.tls import own_address

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.state import shipped

AGENT = Path(__file__).with_name("vendor_agent.py").read_bytes()
ARM = os.uname().machine == "aarch64"


def junie_archive():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        for name, content in {
            "junie-app/bin/junie": AGENT,
            "junie-app/bin/runtime": "found",
        }.items():
            writer.writestr(name, content)
    return archive.getvalue()


def cursor_archive():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as writer:
        for name, content in {
            "dist-package/cursor-agent": AGENT,
            "dist-package/runtime": b"found",
        }.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.uid = len(content), 0o700, 501
            writer.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


ARCHIVES = {"junie": junie_archive(), "cursor": cursor_archive()}
FILES = {
    "junie": f"junie-{'aarch64' if ARM else 'amd64'}",
    "cursor": f"cursor-{'arm64' if ARM else 'x64'}",
}


@pytest.fixture(scope="module")
def downloads():
    """Served on the engine's own loopback, since that is where builds run."""
    address, client = own_address(), engine()
    # The time limit ends it even if the tests are killed.
    serve = [
        "timeout",
        "900",
        "python3",
        "-u",
        "-m",
        "http.server",
        "18080",
        "--bind",
        address,
        "--directory",
        "/srv",
    ]
    server = client.containers.create(IMAGE, serve, network_mode="host", auto_remove=True)
    with tarfile.open(fileobj=(folder := io.BytesIO()), mode="w") as writer:
        for agent, content in ARCHIVES.items():
            entry = tarfile.TarInfo(FILES[agent])
            entry.size = len(content)
            writer.addfile(entry, io.BytesIO(content))
    server.put_archive("/srv", folder.getvalue())
    server.start()
    eventually(lambda: b"Serving" in server.logs())
    yield f"http://{address}:18080"
    server.kill()


def configure(rig, agent, downloads, checksum):
    args = {
        "URL": f"{downloads}/{agent}-{{arch}}?{secrets.token_hex(4)}",
        f"SHA256_{'ARM' if ARM else 'AMD'}64": checksum,
    }
    rig.configure(agents={agent: {"build": {"network": "host", "args": args}, "trailing_text": 0}})


@pytest.mark.parametrize(
    ("agent", "commands", "reply"),
    [
        ("junie", "junie", "found --acp=true --skip-update-check"),
        ("cursor", "cursor-agent agent", "found acp"),
    ],
)
def test_the_image_builds_and_its_agent_completes_a_turn(
    rig, images, downloads, agent, commands, reply
):
    configure(rig, agent, downloads, hashlib.sha256(ARCHIVES[agent]).hexdigest())
    done = images.build(agent)
    assert done.returncode == 0, done.stderr
    assert "Step 1/" in done.stderr
    assert "acp-sandbox" in images.api.inspect_image(done.stdout.strip())["Config"]["Labels"]

    result = rig.run(
        "--agent", agent, "Hello", env={f"{agent.upper()}_API_KEY": "dummy-key-of-a-test"}
    )
    assert (result["status"], result["text"]) == (0, reply), result

    # As a user who owns none of the files, with the names that the vendor's plugin calls.
    script = f"for name in {commands}; do $name </dev/null || exit; done; test ! -e /build"
    engine().containers.run(
        done.stdout.strip(), ["sh", "-c", script], user="1234", network_mode="none", remove=True
    )


def test_another_version_is_downloaded_and_later_runs_use_it(rig, images, downloads):
    checksum = hashlib.sha256(ARCHIVES["cursor"]).hexdigest()
    configure(rig, "cursor", downloads, "0" * 64)
    usual = image_name(load(agent="cursor").profile)
    arguments = (
        f"URL={downloads}/cursor-{{arch}}",
        f"SHA256_{'ARM' if ARM else 'AMD'}64={checksum}",
    )
    done = images.build(
        "cursor", "--version", "2099.1.1", *(f"--build-arg={argument}" for argument in arguments)
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() != usual
    assert (
        images.api.inspect_image(usual)["Id"] == images.api.inspect_image(done.stdout.strip())["Id"]
    )


def test_the_version_goes_into_the_vendors_url(rig, images):
    curl = b'#!/bin/sh\necho "asked for $*"; exit 1\n'
    base = images.make("COPY curl /usr/local/bin/curl\nRUN rm /usr/bin/apt-get", {"curl": curl})
    images.remove_after(image_name(load(agent="shell", flags={"build.base": base}).profile))
    # Both share one base, since putting the tools on another takes seconds.
    for agent, folder in {"junie": "download/9.9/junie-release-9.9-", "cursor": "lab/9.9/"}.items():
        done = images.build(agent, "--base", base, "--version", "9.9")
        assert folder in done.stderr.partition("asked for")[2]


@pytest.mark.parametrize("agent", ARCHIVES)
def test_a_wrong_checksum_fails_the_build(rig, images, downloads, agent):
    configure(rig, agent, downloads, "0" * 64)
    done = images.build(agent)
    assert (done.returncode, done.stdout) == (3, "")
    assert (
        "Wrong checksum: the download has the SHA-256 "
        + hashlib.sha256(ARCHIVES[agent]).hexdigest()
        in done.stderr
    )
    assert "Traceback" not in done.stderr


def test_a_base_that_cannot_be_pulled_is_named_with_the_remedy(rig, images, downloads):
    done = images.build("shell", "--base", f"{downloads.removeprefix('http://')}/no-such-image")
    assert done.returncode == 3
    assert "cannot be pulled" in done.stderr
    assert "--base IMAGE" in done.stderr


@pytest.mark.parametrize(
    ("machine", "name", "checksum"), [("x86_64", "one", "AMD64"), ("aarch64", "other", "ARM64")]
)
def test_each_architecture_has_its_own_download_and_checksum(tmp_path, machine, name, checksum):
    (tmp_path / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (tmp_path / "uname").chmod(0o755)
    (tmp_path / name).write_text(name)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "URL": f"file://{tmp_path}/{{arch}}"}
    env |= {
        "SHA256_AMD64": "0",
        "SHA256_ARM64": "0",
        f"SHA256_{checksum}": hashlib.sha256(name.encode()).hexdigest(),
    }
    subprocess.run(
        ["sh", shipped("images/download.sh"), "one", "other", tmp_path / "out"], env=env, check=True
    )
    assert (tmp_path / "out").read_text() == name
