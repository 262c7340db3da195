"""The real Codex CLI signs in, works and refreshes. OpenAI's servers and the model are scripted."""

import base64
import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit
from urllib.request import urlopen

import pytest
from support.model import ScriptedModel, script, shell
from support.oauth import Issuer
from support.rig import engine

ACCOUNT = {
    "chatgpt_account_id": "account-1",
    "chatgpt_user_id": "user-1",
    "chatgpt_plan_type": "plus",
}
WORKSPACE = {
    "id": "account-1",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
JSON = {"Content-Type": "application/json"}


class OpenAI(ScriptedModel):
    """`lifetime` is that of a sign-in's access token. `on_request` is called for each request."""

    def __init__(self, rig):
        super().__init__(rig.folder)
        self.tokens = Issuer(email="user@example.test", **{"https://api.openai.com/auth": ACCOUNT})
        self.lifetime, self.challenge, self.clients = 86400, None, set()
        self.on_request = lambda: None

    def accepts(self, key):
        return key == self.tokens.access

    def _respond(self, exchange):
        self.on_request()
        if exchange.path == "/backend-api/wham/accounts/check":
            return exchange.reply(json.dumps({"accounts": [WORKSPACE]}), headers=JSON)
        if exchange.headers["Host"] != "auth.openai.com":
            return super()._respond(exchange)
        text = exchange.body.decode()
        answer = self._authorize(exchange.path, json.loads(text) if text[:1] == "{" else text)
        exchange.reply(json.dumps(answer or {"error": "invalid"}), 200 if answer else 400, JSON)

    def _authorize(self, path, body):
        form = body if isinstance(body, dict) else dict(parse_qsl(body))
        self.clients |= {form["client_id"]} if "client_id" in form else set()
        if path == "/api/accounts/deviceauth/usercode":
            return {"device_auth_id": "device", "user_code": "ABCD-EFGH", "interval": "1"}
        if path == "/api/accounts/deviceauth/token":
            self.challenge = challenge_of(verifier := "v" * 50)
            return {"authorization_code": "c", "code_challenge": "-", "code_verifier": verifier}
        if form.get("grant_type") == "refresh_token":
            pair = self.tokens.renew(form["refresh_token"])
        elif challenge_of(form.get("code_verifier", "")) == self.challenge:
            pair = self.tokens.issue(self.lifetime)
        else:
            return None
        names = ("access_token", "refresh_token", "id_token")
        return pair and dict(zip(names, (*pair, self.tokens.jwt()), strict=True))


def challenge_of(verifier):
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


@pytest.fixture
def openai(rig):
    with OpenAI(rig) as server:
        rig.configure(network=server.network)
        yield server


def contents_of_containers(rig):
    """Every process's environment and writable memory, and every file that one could write."""
    for container in rig.containers():
        for _, pid, *_ in engine().api.top(container["Id"])["Processes"]:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "rb", 0) as memory:
                yield Path(f"/proc/{pid}/environ").read_bytes()
                maps = Path(f"/proc/{pid}/maps").read_text()
                for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", maps):
                    with contextlib.suppress(OSError):
                        size = int(end, 16) - int(start, 16)
                        yield os.pread(memory.fileno(), size, int(start, 16))
    for path in rig.state.glob("rooms/**/*"):
        with contextlib.suppress(OSError):
            yield path.read_bytes() if path.is_file() and not path.is_symlink() else b""


def search(rig, openai):
    """The real tokens that the container has, and whether it has a stand-in."""
    found, has_stand_in = set(), False
    for data in contents_of_containers(rig):
        found.update(openai.tokens.found_in(data))
        has_stand_in |= b"acp-sandbox-placeholder" in data
    return found, has_stand_in


def stored(rig):
    files = json.loads((rig.state / "logins/codex.json").read_text())["files"]
    return json.loads(base64.b64decode(files[".codex/auth.json"]))["tokens"]


def sign_in_by_device(rig):
    done = rig.cli("login", "codex", "--device")
    assert done.returncode == 0 and "ABCD-EFGH" in done.stdout, done.stdout + done.stderr


def turn_and_search(rig, openai):
    """The search is made while Codex waits for the model's last answer."""
    searches = []

    def search_at_the_end():
        if b"_call_output" in openai.requests[-1].body and not searches:
            searches.append(search(rig, openai))

    openai.on_request = search_at_the_end
    result = rig.run("--agent", "codex", script(shell("cp ~/.codex/auth.json seen.json")))
    assert (result["text"], result["denials"]) == ("Done.", []), result["stderr"]
    return searches[0]


def test_a_browser_sign_in_gives_the_container_no_token(rig, openai):
    process, shown = rig.start("login", "codex"), b""
    while not (url := re.search(rb"(https://auth\.openai\.com/\S+)\s", shown)):
        data = os.read(process.stdout.fileno(), 4096)
        assert data, process.stderr.read()
        shown += data
    query = dict(parse_qsl(urlsplit(url[1].decode()).query))
    openai.challenge, searches = query["code_challenge"], []
    # Codex tries to trade its new ID token for a key, and so holds the tokens at that request.
    openai.on_request = lambda: openai.tokens.access and searches.append(search(rig, openai))

    urlopen(f"{query['redirect_uri']}?code=c&state={query['state']}").close()

    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert searches == [(set(), True)]
    assert stored(rig)["refresh_token"] == openai.tokens.refresh
    assert "brokered: its tokens have never left the host" in rig.cli("login", "--list").stdout


def test_after_a_device_sign_in_it_refreshes_and_works_without_a_token(rig, openai):
    openai.lifetime = -60
    sign_in_by_device(rig)

    assert turn_and_search(rig, openai) == (set(), True)

    assert (openai.tokens.refreshes, openai.tokens.reused, len(openai.clients)) == (1, 0, 1)
    assert stored(rig)["refresh_token"] == openai.tokens.refresh
    seen = (rig.workspace / "seen.json").read_bytes()
    logs = b"".join(path.read_bytes() for path in rig.state.glob("audit/*.jsonl"))
    assert b"account-1" in seen and not openai.tokens.found_in(seen + logs)
    assert {request.headers["Host"] for request in openai.requests} == {
        *("auth.openai.com", "chatgpt.com")
    }


@pytest.mark.thorough
def test_a_token_that_the_vendor_has_revoked_is_refreshed(rig, openai):
    sign_in_by_device(rig)
    openai.tokens.access = "revoked"
    assert rig.run("--agent", "codex", script())["text"] == "Done."
    assert (openai.tokens.refreshes, openai.tokens.reused) == (1, 0)


def test_the_same_search_finds_a_login_that_is_not_brokered(rig, openai):
    sign_in_by_device(rig)
    network = openai.network | {"allow": ["chatgpt.com"]}
    rig.configure(network=network, login={"mode": "direct"})

    assert turn_and_search(rig, openai)[0] == set(openai.tokens.secrets)

    rig.configure(network=openai.network)
    assert "an agent may have read its tokens" in rig.cli("login", "--list").stdout


def test_the_token_reaches_only_the_model(rig):
    rig.state.joinpath("logins").mkdir(parents=True)
    rig.state.joinpath("logins/codex.json").write_text('{"format": 1, "files": {}}')

    def decision(method, url):
        done = rig.cli("policy", "--agent", "codex", "--json", "--check", method, url)
        return json.loads(done.stdout)["decision"]

    assert decision("POST", "https://chatgpt.com/backend-api/codex/responses") == "allow"
    assert decision("GET", "https://chatgpt.com/backend-api/conversations") == "deny"
    assert decision("POST", "https://auth.openai.com/oauth/revoke") == "deny"
