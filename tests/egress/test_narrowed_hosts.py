"""Rules by method and path in the real proxy, with real servers behind it."""

import http.client
import json
import random
import runpy
from pathlib import Path

import pytest
import yaml
from support.gateway import Echo, fetch, read_all, read_until, reply_on
from support.model import HOSTS, KEY_VARIABLES
from support.rig import eventually
from support.tls import Server, own_address

from hermes_sandboxed_acp.acp.elicitation import elicitation_denial
from hermes_sandboxed_acp.cli import policy_check
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.network import connection
from hermes_sandboxed_acp.network.http2_refusal import PREFACE

FUZZ = runpy.run_path(str(Path(__file__).parents[2] / "fuzz/request_paths.py"))
READ_ONLY = {"methods": ["GET"], "paths": ["/public/**"]}
# The preface, empty settings, and `GET /` on stream 1.
HTTP2_REQUEST = PREFACE + bytes.fromhex("000000040000000000 000003010500000001 828784")


@pytest.fixture
def narrowed(gateway, ca, keep):
    """A gateway that narrows a.test, which leads to the server that is given or made."""

    def make(*rules, server=None):
        server = keep(server or Server(tls=ca.server_context("a.test")))
        running = gateway(
            allow=[f"a.test:{server.port}"],
            hosts={"a.test": server.address},
            ca_bundle=str(ca.path),
            rules=[{"host": "a.test", **rule} for rule in rules],
        )
        return running, server

    return make


def head(port, line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: a.test:{port}", *headers, "", ""]).encode()


def secured(running, client, *protocols):
    context = running.inside_context()
    context.set_alpn_protocols(protocols)
    return context.wrap_socket(client, server_hostname="a.test")


@pytest.mark.parametrize("tls", [True, False], ids=["TLS", "plain"])
@pytest.mark.parametrize("way", ["tunnel", "direct", "whole URL"])
def test_every_request_of_a_connection_is_judged_however_it_arrives(narrowed, keep, way, tls):
    running, server = narrowed(READ_ONLY, server=None if tls else Server())
    port, prefix = server.port, ""
    if way == "whole URL":
        client, prefix = running.socket(), f"{'https' if tls else 'http'}://a.test:{port}"
    else:
        client = getattr(running, way)("a.test", port)
        client = secured(running, client) if tls else client
    lines = [f"GET {prefix}/public/1", f"GET {prefix}/public/2", f"DELETE {prefix}/public/3"]
    keep(client).sendall(b"".join(head(port, line) for line in [*lines, lines[0]]))

    replies = read_all(client).decode()

    assert replies.count(" 200 OK") == 2 and replies.count(" 403 Forbidden") == 1
    assert "nothing in network.rules permits DELETE /public/3. To permit it, add" in replies
    assert [request.path for request in server.requests] == ["/public/1", "/public/2"]
    assert server.connections == 1 and len(running.denials()) == 1


def test_the_server_gets_the_judged_path_and_policy_check_agrees(narrowed):
    running, server = narrowed({"methods": "GET", "paths": FUZZ["GLOBS"]}, server=Server())
    policy, chance = policy_check._egress_policy(load()), random.Random(18)
    starts = [*["/public/"] * 6, "/users/", "/%70ublic/", "/"]
    parts = ["a", "a", "b", "/", "/", "/avatar", ".tgz", "@s%2f", "%2B", "%C3%A9", "?", "%20"]
    parts += ["..", ".", "%2e", "%2F", "%25", "%5c", "\\", ";", "%", "%00", "%EF%BC%8F"]
    passed = []
    for _ in range(300):
        path = chance.choice(starts) + "".join(chance.choices(parts, k=chance.randint(1, 4)))
        url = f"http://a.test:{server.port}{path}"
        status, text = running.ask(head(server.port, f"GET {url}"))
        answer = policy_check._answer(policy, "GET", url)
        assert (status, answer["decision"]) in ((200, "allow"), (403, "deny")), path
        assert FUZZ["check_request_paths"](path.encode()) == (status == 200), path
        if status == 200:
            passed.append(path)
        else:
            assert f"{answer['target']}: {answer['rule']}. {answer['remedy']}" in text
    assert [request.path for request in server.requests] == passed
    assert 30 < len(passed) < 270


def test_override_headers_and_unreadable_upgrades_are_stripped(narrowed, gateway):
    names = ["X-HTTP-Method-Override", "x_http_method", "X-Method-Override", "X-Original-URL"]
    names += ["X-Rewrite-URL", "X-Forwarded-Host"]
    headers = [f"{name}: DELETE" for name in names] + ["Upgrade: h2c", "Accept-Encoding: gzip"]
    running, server = narrowed(READ_ONLY, server=Server())
    whole = gateway(allow=[f"a.test:{server.port}"], hosts={"a.test": server.address})
    for proxy in (running, whole):
        proxy.ask(head(server.port, f"GET http://a.test:{server.port}/public/a", *headers))
    stripped, control = (request.headers.keys() for request in server.requests)
    assert stripped == ["Host", "Accept-Encoding"]
    assert control == ["Host", *names, "Upgrade", "Accept-Encoding"]


def test_a_websocket_passes_only_where_a_rule_says_so(narrowed):
    def switch(exchange):
        exchange._start(101, {"Upgrade": "websocket", "Connection": "Upgrade"})
        exchange.wfile.write(exchange.rfile.read(4).upper())

    running, server = narrowed(READ_ONLY, {"paths": "/live", "protocols": "websocket"})
    server.respond, upgrade = switch, ("Connection: Upgrade", "Upgrade: WebSocket")
    with secured(running, running.direct("a.test", server.port)) as client:
        client.sendall(head(server.port, "GET /public/live", *upgrade))
        status, text = reply_on(client)
    assert status == 403 and "protocols: [websocket]" in text and not server.requests
    with secured(running, running.direct("a.test", server.port)) as client:
        client.sendall(head(server.port, "GET /live", *upgrade))
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 101")
        client.sendall(b"ping")
        assert client.recv(4) == b"PING"


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([b"SSH-2.0-client\r\n"], "does not speak HTTP/1"),
        ([b"GET /secret", b"\r\n"], "does not speak HTTP/1"),
        ([HTTP2_REQUEST], "only HTTP/2"),
        ([b"POST /data-in-a-line-without-an-end"], "waits for the server"),
        ([], "waits for the server"),
    ],
)
def test_no_byte_of_another_protocol_passes_unless_a_rule_says_so(
    narrowed, monkeypatch, pieces, cause
):
    if "waits" in cause:
        monkeypatch.setattr(connection, "HANDSHAKE_SECONDS", 0.05)
    running, server = narrowed(READ_ONLY, server=Echo(banner=b"hi"))
    with running.direct("a.test", server.port) as client:
        for piece in pieces:
            client.sendall(piece)
        assert (cause.encode() in read_all(client)) == (cause == "only HTTP/2")
    eventually(lambda: server.ended)
    (denial,) = running.denials()
    assert cause in denial.rule and "protocols: [any]" in denial.remedy and not server.received

    running, server = narrowed(READ_ONLY, {"protocols": "any"}, server=Echo(banner=b"hi"))
    with running.direct("a.test", server.port) as client:
        client.sendall(sent := b"".join(pieces))
        assert read_until(client, b"hi" + sent) == b"hi" + sent


def test_a_client_with_only_http_2_is_told_the_cause_and_the_way_out(narrowed, ca):
    running, server = narrowed(READ_ONLY)
    with secured(running, running.direct("a.test", server.port), "h2", "http/1.1") as client:
        assert client.selected_alpn_protocol() == "http/1.1"
    for offered in (["h2"], []):
        with secured(running, running.direct("a.test", server.port), *offered) as client:
            client.sendall(HTTP2_REQUEST)
            assert b"speaks only HTTP/2" in read_all(client)
    (denial,) = running.denials()
    assert "only HTTP/2, as gRPC does" in denial.rule and not server.requests
    assert f"{{host: a.test:{server.port}, protocols: [any]}}" in denial.remedy

    running, server = narrowed(READ_ONLY, {"protocols": "any"})
    context = ca.client_context()  # It trusts only the real server.
    context.set_alpn_protocols(["h2"])
    context.wrap_socket(running.direct("a.test", server.port), server_hostname="a.test").close()


def test_a_server_that_drops_a_kept_connection_lets_the_client_retry(narrowed):
    running, server = narrowed(READ_ONLY)
    client = running.https("a.test", server.port)
    assert fetch(client, "/public/a")[0] == 200
    server.respond = lambda exchange: setattr(exchange, "close_connection", True)
    with pytest.raises(http.client.RemoteDisconnected):
        fetch(client, "/public/a")
    assert fetch(client, "/public/a")[0] == 502, "on a new connection it is the server's fault"


def test_a_link_for_the_user_is_held_to_the_rules(rig):
    rig.configure(network={"allow": ["a.test"], "rules": [{"host": "a.test", **READ_ONLY}]})
    offers = [{"mode": "url", "url": f"https://a.test/{path}"} for path in ("public/a#b", "admin")]
    permitted, refused = (elicitation_denial(offer, load().network) for offer in offers)
    assert permitted is None and "network.rules" in refused.rule


def test_a_keys_rules_hold_on_all_of_its_hosts_and_need_the_broker(gateway):
    key = {"env": "TOKEN", "hosts": ["a.test", "b.test"], "rules": [{"host": "a.test"}]}
    config = {"allow": key["hosts"], "environ": {"TOKEN": "the-real-token"}}
    policy = gateway(credentials=[key], **config).gateway.policy
    answers = [policy_check._answer(policy, "GET", f"https://{host}/") for host in key["hosts"]]
    assert [answer["decision"] for answer in answers] == ["allow", "deny"]
    with pytest.raises(UsageError, match="only for a brokered key"):
        gateway(credentials=[key | {"mode": "direct"}], **config)


KEYS = {
    "gemini": ("x-goog-api-key", "/v1beta", "/models/m:generateContent", "/upload/v1beta/files"),
    "codex": ("Authorization", "/v1", "/responses", "/v1/organization/admin_api_keys"),
    "claude": ("x-api-key", "/v1", "/messages", "/v1/files"),
}


@pytest.mark.parametrize("hosted_tools", ["deny", "allow"])
@pytest.mark.parametrize("agent", KEYS)
def test_a_shipped_key_reaches_only_the_inference_paths(gateway, ca, keep, agent, hosted_tools):
    (header, base, inference, other), host = KEYS[agent], HOSTS[agent]
    server = keep(Server(tls=ca.server_context(host), address=own_address(), port=443))

    def start(**config):
        running = gateway(
            agent=agent,
            hosts={host: server.address},
            ca_bundle=str(ca.path),
            environ={KEY_VARIABLES[agent]: "the-real-key"},
            hosted_tools=hosted_tools,
            **config,
        )
        signed = {header: running.env[KEY_VARIABLES[agent]]}

        def send(method, path, headers=signed):
            body = json.dumps({"model": "m"}) if method == "POST" else None
            return fetch(running.https(host, 443), path, headers, method, body)[0]

        return running, send

    running, send = start()
    assert send("POST", other) == send("DELETE", f"{base}/models/tuned") == 403
    assert send("GET", f"{base}/models/../files") == 403
    running.denials()
    assert send("GET", f"{base}/files") == 403 and not server.requests
    (denial,) = running.denials()
    assert send("POST", base + inference) == send("GET", f"{base}/models") == 200
    assert send("POST", f"/another/base{base}{inference}") == 200
    assert {request.headers[header] for request in server.requests} == {"the-real-key"}
    assert send("GET", f"{base}/files", {}) == 200, "without the key, the host stays allowed"

    pasted = denial.remedy[denial.remedy.index("{") : denial.remedy.rindex("}") + 1]
    _, send = start(credentials=[yaml.safe_load(pasted)], vendor_api={"uploads": [other]})
    assert send("GET", f"{base}/files") == send("POST", other) == 200
