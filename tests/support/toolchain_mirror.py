"""The mirror's repositories for cargo, Go and Maven, and a checksum database for Go."""

import base64
import hashlib
import json
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .mirror import Mirror, tarred, zipped

MAVEN_REPOSITORY = Path("/usr/share/maven-repo")
MODULE = "corp.example/greet"
_GO_MOD = f"module {MODULE}\n"
_GO_FILES = {
    f"{MODULE}@v1.0.0/go.mod": _GO_MOD,
    f"{MODULE}@v1.0.0/greet.go": 'package greet\n\nconst Word = "this is greet"\n',
}
_DATABASE = "sums.test"


def _base64(data):
    return base64.b64encode(data).decode()


def _go_hash(files):
    lines = (f"{hashlib.sha256(files[n].encode()).hexdigest()}  {n}\n" for n in sorted(files))
    return "h1:" + _base64(hashlib.sha256("".join(lines).encode()).digest())


def _crate(name):
    files = {
        "Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n',
        "src/lib.rs": f'pub const WORD: &str = "this is {name}";\n',
    }
    return tarred({f"{name}-1.0.0/{path}": text for path, text in files.items()})


class ToolchainMirror(Mirror):
    proxies_the_database = False

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self._signer = Ed25519PrivateKey.generate()
        key = b"\1" + self._signer.public_key().public_bytes_raw()
        self._key_id = hashlib.sha256(f"{_DATABASE}\n".encode() + key).digest()[:4]
        self.database_key = f"{_DATABASE}+{self._key_id.hex()}+{_base64(key)}"

    def serve_cargo(self, exchange, path):
        if path == "config.json":
            settings = {"dl": f"{self.url}/downloads", "api": self.url, "auth-required": True}
            return exchange.reply(json.dumps(settings))
        name = Path(path).name
        digest = hashlib.sha256(_crate(name)).hexdigest()
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
        return exchange.reply(json.dumps(entry))

    def serve_downloads(self, exchange, path):
        location = f"{self.files_url}/crates/{path.partition('/')[0]}"
        exchange.reply(status=302, headers={"Location": location})

    def serve_crates(self, exchange, path):
        exchange.reply(_crate(path))

    def serve_go(self, exchange, path):
        if self.proxies_the_database and path.startswith(f"sumdb/{_DATABASE}/"):
            return self.serve_sums(exchange, path.removeprefix(f"sumdb/{_DATABASE}/"))
        if path.endswith(".zip"):
            return exchange.reply(status=302, headers={"Location": f"{self.files_url}/zips/1.zip"})
        answers = {
            "list": "v1.0.0\n",
            "v1.0.0.info": '{"Version": "v1.0.0"}',
            "v1.0.0.mod": _GO_MOD,
        }
        answer = answers.get(path.removeprefix(f"{MODULE}/@v/"))
        return exchange.reply(answer or "", 200 if answer else 404)

    def serve_zips(self, exchange, _):
        exchange.reply(zipped(_GO_FILES))

    def serve_sums(self, exchange, path):
        """A signed log with one record, whose hash is therefore the whole tree's."""
        record = (
            f"{MODULE} v1.0.0 {_go_hash(_GO_FILES)}\n"
            f"{MODULE} v1.0.0/go.mod {_go_hash({'go.mod': _GO_MOD})}\n"
        )
        leaf = hashlib.sha256(b"\0" + record.encode()).digest()
        tree = f"go.sum database tree\n1\n{_base64(leaf)}\n"
        signature = _base64(self._key_id + self._signer.sign(tree.encode()))
        lookup = f"0\n{record}\n{tree}\n\N{EM DASH} {_DATABASE} {signature}\n"
        exchange.reply(leaf if path.startswith("tile/") else lookup)

    def serve_maven(self, exchange, path):
        file = MAVEN_REPOSITORY / path.removesuffix(".sha1")
        if not file.is_file():
            return exchange.reply(status=404)
        content = file.read_bytes()
        digest = hashlib.sha1(content).hexdigest()
        return exchange.reply(digest if path.endswith(".sha1") else content)
