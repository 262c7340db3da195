import base64
import hashlib
import json
import secrets
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from support.rig import IMAGE
from support.tls import PrivateCA, Server, own_address


class Vendor:
    """An OAuth server whose codes and refresh tokens work once, and the profile of its CLI."""

    def __init__(self, rig):
        self.rig, self.ca = rig, PrivateCA(rig.folder)
        self.refresh_token, self.rejected, self._challenges = "refresh-token-of-format-1", 0, {}
        tls = self.ca.server_context("login.test", "tokens.test")
        self.server = Server(self._respond, tls=tls, address=own_address(), port=443)
        self.store = rig.state / "logins/vendor.json"
        self.configure("python3 ~/cli.py with_browser")

    def configure(self, command, **login):
        pins = dict.fromkeys(("login.test", "tokens.test"), self.server.address)
        profile = {
            "image": IMAGE,
            "command": ["false"],
            "home_files": {"cli.py": Path(__file__).with_name("vendor_cli.py").read_text()},
            "network": {"allow": ["tokens.test"], "hosts": pins, "ca_bundle": str(self.ca.path)},
            "credentials": [{"env": "VENDOR_KEY", "hosts": ["tokens.test"], "required": True}],
            "login": {
                "command": command,
                "hosts": ["login.test"],
                "files": [".vendor/auth.json"],
                **login,
            },
        }
        self.rig.configure(agents={"vendor": profile})

    def already_signed_in(self):
        self.store.parent.mkdir(parents=True)
        self.store.write_bytes(Path(__file__).with_name("format-1.json").read_bytes())

    def stored(self):
        files = json.loads(self.store.read_text())["files"]
        return {name: json.loads(base64.b64decode(content)) for name, content in files.items()}

    def approve(self, url):
        """Do what the user does in the browser. Return the code and the URL of the callback."""
        query, code = dict(parse_qsl(urlsplit(url).query)), secrets.token_hex(8)
        self._challenges[code] = query["code_challenge"]
        return code, f"{query.get('redirect_uri')}?code={code}"

    def _respond(self, exchange):
        if exchange.path != "/token":
            return exchange.reply("{}")
        form = dict(parse_qsl(exchange.body.decode()))
        proof = base64.urlsafe_b64encode(
            hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        ).decode()
        if (
            self._challenges.pop(form.get("code"), None) != proof
            and form.get("refresh_token") != self.refresh_token
        ):
            self.rejected += 1
            return exchange.reply('{"error": "invalid_grant"}', 400)
        self.refresh_token = f"refresh-{secrets.token_hex(16)}"
        exchange.reply(json.dumps({"refresh_token": self.refresh_token}))


@pytest.fixture
def vendor(rig):
    vendor = Vendor(rig)
    with vendor.server:
        yield vendor
