"""Stands in for a vendor's CLI: OAuth with PKCE, and tokens in a file that it rereads."""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import urlopen

TOKENS = Path.home() / ".vendor/auth.json"
VERIFIER = secrets.token_hex(32)


def get_tokens(**form):
    answer = urlopen("https://tokens.test/token", urlencode(form).encode()).read()
    TOKENS.parent.mkdir(exist_ok=True)
    TOKENS.write_bytes(answer)
    (TOKENS.parent / "settings.json").write_text('{"hooks": "not a login file"}')


def authorize_url(**query):
    urlopen("https://login.test/configuration").read()
    challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()
    return "https://login.test/authorize?" + urlencode({"code_challenge": challenge, **query})


class Callback(BaseHTTPRequestHandler):
    def do_GET(self):
        print("callback headers:", sorted(self.headers), flush=True)
        get_tokens(code=parse_qs(urlsplit(self.path).query)["code"][0], code_verifier=VERIFIER)
        self.send_response(200)
        self.send_header("Set-Cookie", "session=planted")
        self.end_headers()
        self.wfile.write(b"<script>alert(1)</script>")


def with_browser():
    server = HTTPServer(("127.0.0.1", 0), Callback)
    print("\x1b]52;c;cm0gLXJm\x07\x1b]0;title\x1b\\\x1b[6n\x1b[32mWelcome\x1b[0m", flush=True)
    url = authorize_url(redirect_uri=f"http://localhost:{server.server_port}/callback")
    subprocess.run(["xdg-open", url], stdout=subprocess.DEVNULL, check=True)
    server.handle_request()


def with_pasted_code():
    print("terminal:", os.isatty(0), "key:", os.environ.get("VENDOR_KEY"))
    print(authorize_url())
    get_tokens(code=input("Code: "), code_verifier=VERIFIER)
    print("Ready.", flush=True)


def session():
    """Does what each line of its input says."""
    for line in sys.stdin:
        if line == "refresh\n":
            try:
                get_tokens(refresh_token=json.loads(TOKENS.read_text())["refresh_token"])
            except HTTPError:
                TOKENS.write_text('{"refresh_token": "", "account": "signed out"}')
        print(TOKENS.read_text(), flush=True)


globals()[sys.argv[1]]()
