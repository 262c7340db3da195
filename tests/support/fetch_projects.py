"""Fetches what the tests of real projects need, while there is still a network.

python tests/support/fetch_projects.py FOLDER

tools/      the image's Node, npm, pnpm and uv, for the host's side of a test
npm/        each npm package as a tarball, beside its manifest
wheels/     each Python package
sources/    Vite's own TypeScript template, and the source of Pallets' itsdangerous
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import docker

IMAGE = "acp-sandbox-test:base"
NPM = ["create-vite@9.4.1", "typescript@7.0.2", "vite@8.4.6", "vitest@5.1.2"]
WHEELS = ["pytest==9.2.0", "freezegun==1.5.5", "flit_core==3.12.0", "colorama==0.4.6"]
SOURCE = "itsdangerous-2.2.0"


def unpack_tools(folder):
    container = docker.from_env().containers.create(IMAGE, ["true"], network_mode="none")
    try:
        with subprocess.Popen(["tar", "-xC", folder], stdin=subprocess.PIPE) as tar:
            tar.stdin.writelines(container.get_archive("/opt/acp-sandbox")[0])
    finally:
        container.remove()
    (folder / "acp-sandbox").rename(folder / "tools")
    (folder / "tools/bin/npm").unlink()  # This launcher works only in the image.


def fetch_npm(folder):
    env = os.environ | {"PATH": f"{folder}/tools/node/bin:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(["npm", "install", "--prefix", scratch, *options, *NPM], env=env, check=True)
        shutil.copytree(
            f"{scratch}/node_modules/create-vite/template-vanilla-ts", folder / "sources/vite"
        )
        for path in json.loads(Path(scratch, "node_modules/.package-lock.json").read_text())[
            "packages"
        ]:
            pack(Path(scratch, path[path.index("node_modules") :]), folder / "npm")


def pack(package, into):
    manifest = json.loads((package / "package.json").read_text())
    tarball = into / manifest["name"] / f"{manifest['version']}.tgz"
    tarball.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(tarball, "w:gz", compresslevel=1) as writer:
        writer.add(package, "package", filter=lambda e: None if "/node_modules" in e.name else e)
    manifest["dist"] = {"shasum": hashlib.sha1(tarball.read_bytes()).hexdigest()}
    tarball.with_suffix(".json").write_text(json.dumps(manifest))


def fetch_python(folder):
    download = [sys.executable, "-m", "pip", "download", "-qq", "--disable-pip-version-check"]
    subprocess.run([*download, "--dest", folder / "wheels", *WHEELS], check=True)
    name, version = SOURCE.split("-")
    as_source = ["--no-deps", "--no-binary", name, f"{name}=={version}"]
    subprocess.run([*download, "--dest", folder, *as_source], check=True)
    subprocess.run(["tar", "-xzf", f"{SOURCE}.tar.gz", "-C", "sources"], cwd=folder, check=True)
    (folder / "sources" / SOURCE).rename(folder / "sources/python")


if __name__ == "__main__":
    folder, inputs = Path(sys.argv[1]), Path(__file__).read_text()
    if not ((folder / "inputs").exists() and (folder / "inputs").read_text() == inputs):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        unpack_tools(folder)
        fetch_npm(folder)
        fetch_python(folder)
        (folder / "inputs").write_text(inputs)
