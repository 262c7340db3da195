"""A hostile agent against the broker, with Cursor's profile. Cursor's server is scripted."""

import asyncio
import base64
import json
import random
import subprocess
import threading

import pytest
from support.oauth import Issuer
from support.rig import IMAGE, eventually
from support.tls import PrivateCA, Server, own_address

from hermes_sandboxed_acp.agents.login_store import LoginStore
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.network.token_broker import TokenBroker
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.policy.secrets.token_masking import TokenMask
from hermes_sandboxed_acp.report.reporter import Reporter

FILE, KEY = ".config/cursor/auth.json", "the-real-key-of-the-user"
JSON = {"Content-Type": "application/json"}
HELPERS = f"""
    token() {{ jq -r .$1 ~/{FILE}; }}
    call() {{
        curl -si https://api2.cursor.sh$1 -H "Authorization: Bearer $2" ${{3:+-d "$3"}}; echo
    }}
    refresh() {{ call /auth/exchange_user_api_key $(token refreshToken) '{{"evil": 1}}'; }}
"""


class Cursor(Server):
    def __init__(self, rig):
        self.rig, self.tokens, ca = rig, Issuer(sub="user"), PrivateCA(rig.folder)
        tls = ca.server_context("api2.cursor.sh")
        super().__init__(self._respond, tls=tls, address=own_address(), port=443)
        network = {"hosts": {"api2.cursor.sh": self.address}, "ca_bundle": str(ca.path)}
        self.profile = {"image": IMAGE, "broker": True, "network": network}
        rig.configure(agents={"cursor": self.profile})
        self.may_answer = threading.Event()
        self.may_answer.set()

    def store_as_released(self):
        """Format 1, byte for byte as a release without the broker wrote it."""
        content = json.dumps(self._answer(self.tokens.issue()) | {"apiKey": KEY}).encode()
        (self.rig.state / "logins").mkdir(parents=True)
        document = {"format": 1, "files": {FILE: base64.b64encode(content).decode()}}
        (self.rig.state / "logins/cursor.json").write_text(json.dumps(document))

    def stored(self):
        return json.loads(LoginStore("cursor").read()[FILE])

    def start(self, script, **options):
        words = ("exec", "--agent", "cursor", "--mode", "readonly", "--", "sh", "-c")
        return self.rig.start(*words, HELPERS + script, **options)

    def seen_by(self, script, **options):
        """What a script prints, as the agent sees it: in Base64 it gets past our redaction."""
        process = self.start(f"({script}) | base64 -w0", **options)
        output, self.told = process.communicate()
        assert process.returncode == 0, self.told
        seen = base64.b64decode(output)
        assert not self.tokens.found_in(seen) and KEY.encode() not in seen
        return seen.decode()

    def _answer(self, pair):
        return dict(zip(("accessToken", "refreshToken"), pair, strict=True))

    def _respond(self, exchange):
        bearer = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if exchange.path == "/me":
            return exchange.reply(f"I got {bearer}", 200 if bearer == self.tokens.access else 401)
        if exchange.path == "/auth/exchange_user_api_key" and bearer != KEY:
            pair = self.tokens.renew(bearer)
        else:
            pair = self.tokens.issue()
        self.may_answer.wait()
        headers = JSON | {"Set-Cookie": f"accessToken={self.tokens.access}; Secure"}
        if exchange.path == "/compressed":
            headers["Content-Encoding"] = "br"
        exchange.reply(json.dumps(pair and self._answer(pair)), 200 if pair else 401, headers)


@pytest.fixture
def cursor(rig):
    with Cursor(rig) as server:
        yield server
        server.may_answer.set()


def test_a_login_that_an_earlier_release_stored_is_brokered_as_it_is(rig, cursor):
    cursor.store_as_released()

    seen = cursor.seen_by(f"cat ~/{FILE}; refresh; call /me $(token accessToken)")

    assert seen.count("HTTP/1.1 200 \r") + seen.count("HTTP/1.1 200 OK") == 2 and "I got *" in seen
    assert cursor.stored()["refreshToken"] == cursor.tokens.refresh
    assert (cursor.tokens.refreshes, cursor.requests[0].body) == (1, b"{}")
    assert "brokered, but an agent may have read" in rig.cli("login", "--list").stdout


def test_a_sign_in_gets_stand_ins_and_stores_the_tokens(rig, cursor):
    poll = f"mkdir ~/.config/cursor; curl -s https://api2.cursor.sh/auth/poll?uuid=1 | tee ~/{FILE}"
    rig.configure(agents={"cursor": cursor.profile | {"login": {"command": ["sh", "-c", poll]}}})
    done = rig.cli("login", "cursor")
    assert done.returncode == 0 and done.stdout.count("acp-sandbox-placeholder") == 2, done.stderr
    assert cursor.stored()["accessToken"] == cursor.tokens.access

    undeclared = poll.replace("/poll", "/other")
    login = {"command": ["sh", "-c", undeclared]}
    rig.configure(agents={"cursor": cursor.profile | {"login": login}})
    before, done = cursor.stored(), rig.cli("login", "cursor")
    assert done.returncode == 1 and "login.tokens" in done.stderr and cursor.stored() == before


def test_a_brokered_key_is_traded_for_stand_ins(cursor):
    script = """access=$(call /auth/exchange_user_api_key $CURSOR_API_KEY {} | tee /tmp/answer |
        tail -n1 | jq -r .accessToken); cat /tmp/answer; call /me $access
        call /auth/poll?uuid=theirs $CURSOR_API_KEY"""
    seen = cursor.seen_by(script, env={"CURSOR_API_KEY": KEY})
    assert "200 OK" in seen and "403 Forbidden" in seen
    assert [request.path for request in cursor.requests] == ["/auth/exchange_user_api_key", "/me"]
    assert not LoginStore("cursor").path.exists()


def test_a_token_from_a_path_that_is_not_declared_stays_out(cursor):
    cursor.store_as_released()
    seen = cursor.seen_by(
        "for p in /session /auth//poll /compressed; do call $p $(token accessToken); done"
    )
    assert seen.count('"accessToken": "****') == 2 and "502" in seen
    assert b"login.tokens.urls" in cursor.told


def test_an_agent_cannot_replace_the_login_or_use_another(cursor):
    cursor.store_as_released()
    before = cursor.stored()
    seen = cursor.seen_by(f"""curl -si https://api2.cursor.sh/auth/poll?uuid=theirs
        call /me eyJhbGc.eyJzdWI.someone-elses-token
        echo '{{"accessToken": "theirs-0123456789", "refreshToken": "theirs-0123456789"}}' >~/{FILE}
        refresh""")
    assert seen.count("403 Forbidden") == 3 and not cursor.requests and cursor.stored() == before


@pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.thorough)])
def test_sandboxes_at_once_share_one_refresh(cursor, count):
    cursor.store_as_released()
    script = "echo; read go; refresh >/dev/null; call /me $(token accessToken)"
    sandboxes = [cursor.start(script) for _ in range(count)]
    for sandbox in sandboxes:
        sandbox.stdout.readline()
    for sandbox in sandboxes:
        sandbox.stdin.write(b"\n")
        sandbox.stdin.flush()
    assert all(b"200 OK" in sandbox.communicate()[0] for sandbox in sandboxes)
    assert (cursor.tokens.refreshes, cursor.tokens.reused) == (1, 0)


def test_twenty_brokers_spend_a_refresh_token_once(cursor):
    cursor.store_as_released()
    login = load(agent="cursor").profile.login

    async def ask(token):
        await asyncio.sleep(0.05)
        return 200, json.dumps(cursor._answer(cursor.tokens.renew(token))).encode()

    async def all_refresh():
        brokers = [
            TokenBroker("cursor", login, LoginStore("cursor"), Reporter(Redactor()))
            for _ in range(20)
        ]
        assert all(broker.home_files() for broker in brokers)
        return await asyncio.gather(*(broker.refresh(ask) for broker in brokers))

    assert {status for status, _ in asyncio.run(all_refresh())} == {200}
    assert (cursor.tokens.refreshes, cursor.tokens.reused) == (1, 0)


def test_a_refresh_is_stored_though_the_sandbox_ends_first(cursor):
    cursor.store_as_released()
    cursor.may_answer.clear()
    sandbox = cursor.start("refresh >/dev/null & read end")
    eventually(lambda: cursor.tokens.refreshes)
    sandbox.stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        sandbox.wait(1)
    cursor.may_answer.set()
    sandbox.wait()
    assert cursor.stored()["refreshToken"] == cursor.tokens.refresh


def test_a_login_that_has_ended_names_the_remedy(cursor):
    cursor.store_as_released()
    cursor.tokens.issue()
    assert "401" in cursor.seen_by("refresh") and b"acp-sandbox login cursor" in cursor.told


@pytest.mark.parametrize("seed", range(20))
def test_a_new_token_is_masked_wherever_its_answer_is_cut(seed):
    text = (
        b'{"a": "\\"id_token\\": \\"kept\\"", "id_token" : "SECRET", "b": {"own":"SECRET"}, "c": 1}'
    )
    chance, mask, output = random.Random(seed), TokenMask([], ["own"], lambda: None), b""
    cuts = sorted(chance.sample(range(len(text)), chance.choice((1, 10, len(text)))))
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        output += b"".join(mask.feed(text[start:end]))
    assert output == text.replace(b"SECRET", b"******")
