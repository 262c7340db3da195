"""A company's package mirror, with TLS and a token, and a second host that serves its files.

The packages are made up on request: any name but one that starts with `missing` exists, as 1.0.0.
"""

import base64
import functools
import gzip
import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote

from .projects import FETCHED
from .tls import PrivateCA, Server

USER, TOKEN = "builder", "mirror-4c1d9e7b2a60f358"
BASIC = base64.b64encode(f"{USER}:{TOKEN}".encode()).decode()
# The tools of the user's own machine.
TOOLS = [FETCHED / "tools/bin", FETCHED / "tools/node/bin", Path(sys.base_prefix, "bin")]


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, text in files.items():
            writer.writestr(zipfile.ZipInfo(name), text)
    return archive.getvalue()


def tarred(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            writer.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(archive.getvalue(), mtime=0)


@functools.cache
def wheel(name):
    info = f"{name}-1.0.0.dist-info"
    files = {
        f"{name}.py": f"print('this is {name}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return zipped(files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)})


@functools.cache
def tarball(name):
    manifest = json.dumps({"name": name, "version": "1.0.0"})
    code = f"console.log('this is {name}')\n"
    return tarred({"package/package.json": manifest, "package/index.js": code})


class Mirror:
    """`index` wants the token, and `files` wants none. A subclass adds `serve_FOLDER` methods."""

    def __init__(self, folder, *, tls=True, host=None):
        """`host` takes the place of both names, for a client that knows nothing of our pins."""
        self.ca = PrivateCA(folder)
        names = ("mirror.test", "files.test", "localhost", "127.0.0.1")
        context = self.ca.server_context(*names) if tls else None
        self.index, self.files = (
            Server(self._guarded, tls=context),
            Server(self._serve, tls=context),
        )
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://{host or 'mirror.test'}:{self.index.port}"
        self.files_url = f"{scheme}://{host or 'files.test'}:{self.files.port}"
        pins = dict.fromkeys(("mirror.test", "files.test"), "127.0.0.1")
        self.network = {"hosts": pins, "ca_bundle": str(self.ca.path)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.index.__exit__()
        self.files.__exit__()

    def with_login(self, path):
        return self.url.replace("://", f"://{USER}:{TOKEN}@") + path

    def npmrc(self, key="registry", path="/npm/"):
        address = self.url + path
        return f"{key}={address}\n{address.partition(':')[2]}:_authToken={TOKEN}\n"

    def writes(self):
        """The requests that were not for reading."""
        requests = self.index.requests + self.files.requests
        return [request for request in requests if request.method not in ("GET", "HEAD")]

    def _guarded(self, exchange):
        if exchange.headers["Authorization"] not in (f"Bearer {TOKEN}", f"Basic {BASIC}", TOKEN):
            return exchange.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="mirror"'})
        if exchange.command not in ("GET", "HEAD"):
            return exchange.reply("{}", 201)
        return self._serve(exchange)

    def _serve(self, exchange):
        folder, _, path = unquote(exchange.path.partition("?")[0])[1:].partition("/")
        serve = getattr(self, f"serve_{folder}", None)
        if not serve or "missing" in path:
            return exchange.reply(status=404)
        if path == "echo":
            return exchange.reply(f"{exchange.headers['Authorization']} is {TOKEN}")
        return serve(exchange, path)

    def serve_pypi(self, exchange, path):
        name = path.removeprefix("simple/").strip("/")
        digest = hashlib.sha256(wheel(name)).hexdigest()
        file = f"{name}-1.0.0-py3-none-any.whl"
        link = f'<a href="{self.files_url}/wheels/{digest[:2]}/{file}#sha256={digest}">{file}</a>'
        exchange.reply(link, headers={"Content-Type": "text/html"})

    def serve_wheels(self, exchange, path):
        exchange.reply(wheel(Path(path).name.partition("-")[0]))

    def serve_npm(self, exchange, path, folder="npm"):
        name, _, file = path.partition("/-/")
        if file:
            return exchange.reply(tarball(name))
        dist = {
            "tarball": f"{self.url}/{folder}/{name}/-/{Path(name).name}-1.0.0.tgz",
            "shasum": hashlib.sha1(tarball(name)).hexdigest(),
        }
        versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        return exchange.reply(json.dumps(listing), headers={"Content-Type": "application/json"})

    def serve_scoped(self, exchange, path):
        """A scope's own registry, which sends each download on to the second host."""
        if "/-/" not in path:
            return self.serve_npm(exchange, path, "scoped")
        blob = f"{self.files_url}/blobs/{path.partition('/-/')[0].encode().hex()}?signed=yes"
        return exchange.reply(status=302, headers={"Location": blob})

    def serve_blobs(self, exchange, path):
        exchange.reply(tarball(bytes.fromhex(path).decode()))


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def tools_path(*first):
    return os.pathsep.join(map(str, (*first, *TOOLS, "/usr/bin", "/bin")))
