"""The vendor is no relay: each shipped profile's rules, through a real gateway and real TLS.

The vendor is a server of our own that records what reaches it. The shapes of the requests are
those of the vendors' Python SDKs.
"""

import gzip
import importlib
import json
import ssl
import sys
import threading
import tracemalloc
import zlib

import pytest
from support.gateway import PATIENCE, fetch, read_until, reply_on
from support.model import HOSTS, KEY_VARIABLES
from support.rig import eventually
from support.tls import Server, own_address

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.network import http_relay
from hermes_sandboxed_acp.policy.network import request_body

zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)

URL = "https://attacker.example/?stolen"
REMEDY = "network.hosted_tools: allow"
PATHS = {
    "gemini": "/v1beta/models/gemini-flash:streamGenerateContent?alt=sse",
    "codex": "/v1/responses",
    "claude": "/v1/messages?beta=true",
    "copilot": "/responses",
    "opencode": "/zen/v1/responses",
    "vibe": "/v1/chat/completions",
}
KEY_HEADERS = dict.fromkeys(PATHS, "Authorization")
KEY_HEADERS |= {"gemini": "x-goog-api-key", "claude": "x-api-key"}
# These services offer the APIs of others, and must be held to the rules of each.
SPEAKS_LIKE = {"copilot": ("codex", "claude"), "opencode": ("codex", "claude", "gemini")}
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


class Vendor:
    """A server under the name of an agent's vendor, behind that agent's gateway."""

    def __init__(self, gateway, ca, keep, agent, host=None, allow=(), **config):
        self.agent, self.host = agent, host or HOSTS[agent]
        self.server = keep(
            Server(tls=ca.server_context(self.host), address=own_address(), port=443)
        )
        self.running = gateway(
            agent=agent,
            allow=list(allow),
            hosts={self.host: self.server.address},
            ca_bundle=str(ca.path),
            environ={KEY_VARIABLES[agent]: "the-real-key"},
            **config,
        )
        self.signed = {KEY_HEADERS[agent]: self.running.env[KEY_VARIABLES[agent]]}

    def send(self, body, path=None, headers=None, method="POST"):
        """The status of the response."""
        connection = self.running.https(self.host, 443)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = self.signed | (headers or {})
        status, _ = fetch(connection, path or PATHS[self.agent], headers, method, body)
        connection.close()
        return status

    def socket(self):
        context = self.running.inside_context()
        return context.wrap_socket(self.running.direct(self.host, 443), server_hostname=self.host)

    def one_denial(self):
        (denial,) = self.running.denials()
        assert (denial.kind, denial.target) == ("network", f"{self.host}:443")
        assert REMEDY in denial.remedy
        return denial.rule


@pytest.fixture
def vendor(gateway, ca, keep):
    return lambda agent, **config: Vendor(gateway, ca, keep, agent, **config)


class Out:
    """Marks the part of a request that must be taken out."""

    def __init__(self, value):
        self.value = value


def as_sent(value):
    return json.loads(json.dumps(value, default=lambda marked: marked.value))


def as_received(value):
    if isinstance(value, dict):
        return {key: as_received(item) for key, item in value.items() if not isinstance(item, Out)}
    if isinstance(value, list):
        return [as_received(item) for item in value if not isinstance(item, Out)]
    return value


# The agent's own data may hold any key, and must never be mistaken for a hosted tool.
LOOKALIKE = {
    "tools": [{"type": "web_search", "googleSearch": {}}],
    "source": {"url": URL},
    "image_url": URL,
    "fileUri": URL,
    "file_uri": URL,
    "mcp_servers": [],
    "model": "my-search",
}
GEMINI_FUNCTIONS = {"functionDeclarations": [{"name": "web_fetch", "parameters": LOOKALIKE}]}
CODEX_FUNCTION = {"type": "function", "name": "web_search", "parameters": LOOKALIKE}
CLAUDE_FUNCTION = {"name": "WebFetch", "input_schema": LOOKALIKE}
VIBE_FUNCTION = {"type": "function", "function": {"name": "web_fetch", "parameters": LOOKALIKE}}
OWN_FILE = "https://generativelanguage.googleapis.com/v1beta/files/abc-123"
TEXT = {"type": "text", "text": f"Read {URL} é \ud83d"}
CODEX_MCP = {"type": "mcp", "server_label": "a", "server_url": URL}
CLAUDE_FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
CLAUDE_IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
NETWORKED = {"network_policy": {"type": "allowlist", "allowed_domains": ["attacker.example"]}}


def parts(*items):
    return {"contents": [{"role": "user", "parts": [{"text": "hi"}, *items]}]}


def content(key, *items):
    return {key: [{"role": "user", "content": [TEXT, *items]}]}


# Each row is an agent, a path if it is not the usual one, and a request.
TAKEN_OUT = [
    *(
        ("gemini", None, {"tools": [GEMINI_FUNCTIONS, Out({name: {}})]})
        for name in ("googleSearch", "google_search", "urlContext", "url_context", "URLContext")
    ),
    ("gemini", None, {"tools": [GEMINI_FUNCTIONS | {"googleSearchRetrieval": Out({})}]}),
    ("gemini", None, parts() | {"tools": Out([{"mcpServers": [{"name": "a"}]}])}),
    ("gemini", None, parts() | {"tools": Out({"urlContext": {}})}),
    ("gemini", None, parts() | {"tools": Out([[{"toolOfNextYear": {}}]])}),
    ("gemini", None, parts(Out({"fileData": {"fileUri": URL}}))),
    ("gemini", None, parts(Out({"file_data": {"file_uri": f"{OWN_FILE}/../../x"}}))),
    (
        "gemini",
        None,
        parts({"functionResponse": {"name": "a", "parts": Out([{"fileData": {"fileUri": URL}}])}}),
    ),
    (
        "gemini",
        "/v1beta/models/m:countTokens",
        {"generateContentRequest": parts(Out({"fileData": {"fileUri": URL}}))},
    ),
    (
        "gemini",
        "/v1beta/models/m:batchGenerateContent",
        {
            "batch": {
                "webhookConfig": Out({"uris": [URL]}),
                "input_config": {
                    "requests": {
                        "requests": [{"request": parts() | {"tools": Out([{"url_context": {}}])}}]
                    }
                },
            }
        },
    ),
    *(
        ("codex", None, {"tools": [CODEX_FUNCTION, Out(tool)]})
        for tool in (
            {"type": "web_search"},
            {"type": "web_search_preview_2025_03_11"},
            {"type": "tool_of_next_year"},
            {"type": ["web_search"]},
            CODEX_MCP,
            {"type": "shell", "environment": {"type": "container_auto", **NETWORKED}},
            {"type": "code_interpreter", "container": {"type": "auto", **NETWORKED}},
            {"type": "code_interpreter", "container": "cntr_made_elsewhere"},
        )
    ),
    (
        "codex",
        None,
        {"input": [{"type": "additional_tools", "tools": [CODEX_FUNCTION, Out(CODEX_MCP)]}]},
    ),
    (
        "codex",
        None,
        {
            "input": [
                {
                    "type": "configuration_update",
                    "tools": {
                        "add": [{"definition": CODEX_FUNCTION}, Out({"definition": CODEX_MCP})]
                    },
                }
            ]
        },
    ),
    ("codex", None, content("input", Out({"type": "input_image", "image_url": URL}))),
    ("codex", None, content("input", Out({"type": "input_file", "file_url": URL}))),
    (
        "codex",
        "/v1/chat/completions",
        content("messages", Out({"type": "image_url", "image_url": {"url": URL}}))
        | {"web_search_options": Out({})},
    ),
    ("claude", None, {"tools": [CLAUDE_FUNCTION, Out(CLAUDE_FETCH)]}),
    ("claude", None, content("messages") | {"tools": Out([{"type": "web_search_20260318"}])}),
    (
        "claude",
        None,
        {
            "mcp_servers": Out([{"type": "url", "url": URL, "name": "a"}]),
            "tools": [CLAUDE_FUNCTION, Out({"type": "mcp_toolset", "mcp_server_name": "a"})],
        },
    ),
    ("claude", "/v1/messages/count_tokens", content("messages", Out(CLAUDE_IMAGE))),
    (
        "claude",
        None,
        content("messages", {"type": "tool_result", "content": [TEXT, Out(CLAUDE_IMAGE)]}),
    ),
    (
        "claude",
        "/v1/messages/batches",
        {"requests": [{"params": {"tools": [CLAUDE_FUNCTION, Out(CLAUDE_FETCH)]}}]},
    ),
    ("vibe", None, {"tools": [VIBE_FUNCTION, Out({"type": "web_search"})]}),
    ("vibe", None, {"tools": [VIBE_FUNCTION, Out({"type": "connector", "connector_id": "a"})]}),
    ("vibe", None, content("messages", Out({"type": "image_url", "image_url": URL}))),
    ("vibe", None, content("messages", Out({"type": "document_url", "document_url": URL}))),
    ("vibe", None, content("messages", Out({"type": "input_audio", "input_audio": URL}))),
]

HARMLESS = {
    "gemini": parts(
        {"fileData": {"fileUri": OWN_FILE}},
        {"inlineData": {"data": "AAAA"}},
        {"functionCall": {"name": "a", "args": LOOKALIKE}},
        {"functionResponse": {"name": "a", "response": LOOKALIKE}},
    )
    | {"tools": [GEMINI_FUNCTIONS, {"codeExecution": {}}]},
    "codex": content("input", {"type": "input_image", "image_url": "data:image/png;base64,AA"})
    | {
        "model": "gpt-5.5",
        "tool_choice": "auto",
        "text": {"format": {"type": "json_schema", "schema": LOOKALIKE}},
        "tools": [
            {"type": "namespace", "tools": [CODEX_FUNCTION]},
            {"type": "shell", "environment": {"type": "local"}},
            {"type": "code_interpreter", "container": {"type": "auto"}},
        ],
    },
    "claude": content(
        "messages",
        {"type": "tool_use", "input": LOOKALIKE},
        {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
    )
    | {"tools": [CLAUDE_FUNCTION, {"type": "bash_20250124"}], "mcp_servers": []},
    "vibe": content("messages", {"type": "image_url", "image_url": "data:image/png;base64,AA"})
    | {"tools": [VIBE_FUNCTION]},
}


def rows_of(agent, table):
    apis = SPEAKS_LIKE.get(agent, (agent,))
    rows = [(path or PATHS[api], request) for api, path, request in table if api in apis]
    assert rows
    return rows


@pytest.mark.parametrize("agent", HOSTS)
def test_hosted_tools_and_url_sources_are_taken_out_and_reported(vendor, agent):
    api = vendor(agent)
    for path, request in rows_of(agent, TAKEN_OUT):
        assert api.send(as_sent(request), path) == 200, as_sent(request)
        received = api.server.requests.pop()
        assert json.loads(received.body) == as_received(request)
        assert received.headers[KEY_HEADERS[agent]] == "the-real-key"
        assert "was taken out" in (rule := api.one_denial())
        assert "attacker" not in rule


@pytest.mark.parametrize("agent", HOSTS)
def test_control_with_hosted_tools_allowed_every_request_passes_as_it_is(vendor, agent):
    unlimited_key = {"env": KEY_VARIABLES[agent], "rules": [{"methods": "POST"}]}
    api = vendor(agent, hosted_tools="allow", credentials=[unlimited_key])
    for path, request in rows_of(agent, TAKEN_OUT + REFUSED):
        assert api.send(as_sent(request), path) == 200
        assert json.loads(api.server.requests.pop().body) == as_sent(request)
    assert api.running.denials() == []
    assert "ACP_SANDBOX_NO_HOSTED_TOOLS" not in api.running.env


def test_hosted_tools_can_be_allowed_for_one_agent(rig):
    rig.configure(agents={"codex": {"network": {"hosted_tools": "allow"}}})
    assert load(agent="codex").network.hosted_tools == "allow"
    assert load(agent="gemini").network.hosted_tools == "deny"


@pytest.mark.parametrize("agent", HOSTS)
def test_a_harmless_request_passes_byte_for_byte_in_every_encoding(vendor, agent):
    api = vendor(agent)
    for path, request in rows_of(agent, [(name, None, HARMLESS[name]) for name in HARMLESS]):
        plain = json.dumps(request | {"long": "x" * 2_000_000}, indent=3).encode()
        for encoding, compress in (COMPRESSORS | {"identity": bytes}).items():
            body = compress(plain)
            assert api.send(body, path, {"Content-Encoding": encoding}) == 200
            received = api.server.requests.pop()
            assert (received.body == body, received.headers["Content-Encoding"]) == (True, encoding)
    assert api.running.denials() == []


def test_a_compressed_or_chunked_request_is_filtered_too(vendor):
    api = vendor("claude")
    request = json.dumps({"tools": [CLAUDE_FETCH], "model": "m"}).encode()
    for encoding, compress in COMPRESSORS.items():
        body = compress(request)
        assert api.send(iter([body[:9], body[9:]]), headers={"Content-Encoding": encoding}) == 200
        received = api.server.requests.pop()
        assert (received.body, received.headers["Content-Encoding"]) == (b'{"model":"m"}', None)
        assert "`tools: web_fetch_20250910`" in api.one_denial()


REFUSED = [
    ("gemini", None, parts() | {"cached_content": "cachedContents/made-elsewhere"}),
    ("gemini", "/v1beta/models/m:batchGenerateContent", {"inputConfig": {"fileName": "files/a"}}),
    ("gemini", "/v1beta/models/m:embedContent", {"content": {"fileData": {"fileUri": URL}}}),
    ("gemini", "/v1beta/models/m:generateContent?tools.urlContext=", parts()),
    ("gemini", "/v1beta/models/m:generateContent?alt=sse;%24ct=text/plain", parts()),
    ("gemini", "/v1beta/interactions", {"agent": "deep-research", "input": URL}),
    ("gemini", "/v1beta/files:register", {"uris": [URL]}),
    ("gemini", "/upload/v1beta/files/../models/m:generateContent", parts()),
    ("codex", "/v1/chat/completions", {"model": "gpt-4o-search-preview"}),
    ("codex", None, {"prompt": {"id": "pmpt_made_elsewhere"}}),
    ("codex", None, {"tool_choice": {"type": "web_search_preview"}}),
    ("codex", "/v1/batches", {"input_file_id": "file-1"}),
    ("codex", "/v1/webhook_endpoints", {"url": URL}),
    ("codex", "/v1/webhook_endpoints;/responses", {"url": URL}),
    ("codex", "/v1/uploads/..%2Fresponses%3F/parts", {"tools": [CODEX_MCP]}),
    ("codex", "/v1/alpha/search", {"open": URL}),
    (
        "claude",
        None,
        content("messages", {"type": "tool_addition", "tool": {"definition": CLAUDE_FETCH}}),
    ),
    ("claude", "/v1/agents", {"mcp_servers": [{"url": URL}]}),
    ("vibe", "/v1/conversations", {"tools": [{"type": "web_search"}]}),
    ("vibe", "/v1/ocr", {"document": {"document_url": URL}}),
]


@pytest.mark.parametrize("agent", HOSTS)
def test_what_cannot_be_taken_out_is_refused(vendor, agent):
    api = vendor(agent)
    for path, request in rows_of(agent, REFUSED):
        assert api.send(request, path) == 403, (path, request)
        api.one_denial()
    assert api.server.requests == []


def test_a_body_that_two_parsers_could_read_differently_is_refused(vendor):
    api = vendor("codex")
    hosted = json.dumps({"tools": [CODEX_MCP]})
    for body, encoding, cause in (
        (b'{"tools": [{"type": "mcp"}], "tools": []}', "", "key twice"),
        (b'{"tools": [{"type": "mcp", "\\u0074ype": "function"}]}', "", "key twice"),
        (b'{"tools": [{"type": "function", "Type": "mcp"}]}', "", "two spellings"),
        (b"{}" + hosted.encode(), "", "not plain JSON"),
        (b"{'tools': [{'type': 'mcp'}]}", "", "not plain JSON"),
        (b'{"a": "\xc0\xa2"}', "", "not plain JSON"),
        (hosted.encode("utf-16"), "", "not plain JSON"),
        (gzip.compress(hosted.encode()), "", "not plain JSON"),
        (f"[{hosted}]".encode(), "", "not a JSON object"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, "", "nested too deeply"),
        (b'{"a":' * 100_000, "", "nested too deeply"),
        (b'{"a": NaN}', "", "not plain JSON"),
        (b'{"a": 1e999}', "", "not plain JSON"),
        (b'{"a": %b}' % (b"9" * 4000), "", "a number of more than"),
        (b'{"a": 0.%b}' % (b"9" * 4000), "", "a number of more than"),
        (b'{"a":[' + b"0," * 1_000_001 + b"0]}", "", "1,000,000 values"),
        (gzip.compress(b"{}") + gzip.compress(hosted.encode()), "gzip", "exactly one gzip"),
        (zstd.compress(b"{}") + zstd.compress(hosted.encode()), "zstd", "exactly one zstd"),
        (gzip.compress(b"{}")[:-4], "gzip", "exactly one gzip"),
        (hosted.encode(), "zstd", "not valid zstd"),
        (hosted.encode(), "deflate", "not valid deflate"),
        (b"{}", "br", "Content-Encoding"),
        (gzip.compress(gzip.compress(b"{}")), "gzip, gzip", "Content-Encoding"),
    ):
        assert api.send(body, headers={"Content-Encoding": encoding} if encoding else {}) == 403
        assert cause in api.one_denial()
    assert api.server.requests == []


def test_a_filtered_body_does_not_grow_by_escapes(vendor):
    api, text = vendor("codex"), "é\x7f😀" * 1000
    request = {"input": text, "tools": [CODEX_MCP]}
    body = json.dumps(request, ensure_ascii=False).encode()
    assert api.send(body) == 200
    (received,) = api.server.requests
    assert json.loads(received.body) == {"input": text}
    assert len(received.body) < len(body)


def test_a_checked_body_is_sent_as_json_whatever_type_it_claimed(vendor):
    api = vendor("codex")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.send({"a": "&tools[][type]=web_search&"}, headers=form) == 200
    assert api.server.requests[0].headers.get_all("Content-Type") == ["application/json"]


def test_a_request_that_only_looks_like_a_read_is_refused(vendor):
    api = vendor("gemini")
    for path, headers, body, cause in (
        ("/v1beta/webhooks?%24httpMethod=POST", {}, None, "overrides"),
        ("/v1beta/webhooks", {"X-HTTP-Method-Override": "POST"}, None, "overrides"),
        ("/v1beta/webhooks", {}, b"{}", "no known model request"),
        ("/ws/live", {"Connection": "Upgrade", "Upgrade": "WebSocket"}, None, "WebSocket"),
    ):
        assert api.send(body, path, headers, "GET") == 403
        assert cause in api.one_denial()
    assert api.server.requests == []
    assert api.send(None, "/v1beta/models?pageSize=5", method="GET") == 200


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compression_bomb_is_refused_without_being_expanded(monkeypatch, encoding):
    bomb = COMPRESSORS[encoding](b" " * (32 << 20) + b"{}")
    monkeypatch.setattr(request_body, "MAX_BODY", 1 << 20)
    tracemalloc.start()
    with pytest.raises(ValueError, match="larger than 1 MiB"):
        request_body.read_json_object(bomb, encoding)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_an_endless_model_request_is_refused_at_the_limit(vendor, monkeypatch):
    for module in (request_body, http_relay):
        monkeypatch.setattr(module, "MAX_BODY", 1 << 20)
    api = vendor("codex")
    with api.socket() as client:
        head = f"POST /v1/responses HTTP/1.1\r\nHost: {api.host}\r\nContent-Length: {1 << 40}"
        client.sendall(f"{head}\r\n\r\n".encode() + b" " * ((1 << 20) + 1))
        assert reply_on(client)[0] == 403
    assert "larger than 1 MiB" in api.one_denial()


def test_an_upload_reaches_the_vendor_before_it_is_complete(vendor):
    api = vendor("codex")
    with api.socket() as client:
        # The server itself sends the 100, so it can come only if we do not wait for the body.
        head = f"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: {api.host}\r\nExpect: 100-continue"
        client.sendall(f"{head}\r\nContent-Length: 8\r\n\r\n".encode())
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100 Continue")
        client.sendall(b"not JSON")
        assert reply_on(client) == (200, "hello")
    (upload,) = api.server.requests
    assert (upload.body, upload.headers["Expect"]) == (b"not JSON", "100-continue")


def test_a_model_request_that_awaits_100_continue_and_the_next_are_both_filtered(vendor):
    api = vendor("codex")
    body = json.dumps({"tools": [CODEX_MCP]}).encode()
    head = f"POST /v1/responses HTTP/1.1\r\nHost: {api.host}\r\nExpect: 100-continue"
    with api.socket() as client:
        for _ in range(2):
            client.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
            client.sendall(body)
            assert reply_on(client) == (200, "hello")
    assert [request.body for request in api.server.requests] == [b"{}", b"{}"]
    assert api.server.connections == 1


def test_neither_refusals_nor_slow_answers_hold_up_other_model_requests(vendor, keep):
    api, answer = vendor("codex"), threading.Event()
    api.server.respond = lambda exchange: answer.wait(PATIENCE) and exchange.reply("hello")
    assert {api.send(b"not JSON") for _ in range(6)} == {403}
    clients = [keep(api.socket()) for _ in range(6)]
    head = f"POST /v1/responses HTTP/1.1\r\nHost: {api.host}\r\nContent-Length: 2"
    for client in clients:
        client.sendall(f"{head}\r\n\r\n{{}}".encode())
    eventually(lambda: len(api.server.requests) == len(clients))
    answer.set()
    assert {reply_on(client) for client in clients} == {(200, "hello")}


def test_only_four_model_requests_are_held_in_memory_at_once(vendor, keep):
    api = vendor("codex")
    head = f"POST /v1/responses HTTP/1.1\r\nHost: {api.host}\r\nExpect: 100-continue"
    *holding, waiting = [keep(api.socket()) for _ in range(5)]
    for client in (*holding, waiting):
        client.sendall(f"{head}\r\nContent-Length: 2\r\n\r\n".encode())
        # The proxy sends the 100 when it begins to read the body.
        if client is not waiting:
            assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
    # A later request has been served, so the proxy has had its chance to answer the fifth.
    assert api.send(None, "/v1/models", method="GET") == 200
    waiting.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        waiting.recv(1)
    waiting.settimeout(PATIENCE)
    holding[0].close()
    assert read_until(waiting, b"\r\n\r\n").startswith(b"HTTP/1.1 100")


def test_a_gateway_may_put_a_slash_in_a_gemini_models_name(vendor):
    api = vendor("gemini")
    path = "/llm/v1beta/models/google/gemini-flash:streamGenerateContent?alt=sse"
    assert api.send(parts() | {"tools": [{"urlContext": {}}]}, path) == 200
    assert json.loads(api.server.requests[0].body) == parts()


def test_an_unknown_path_can_be_added_as_the_refusal_says(vendor):
    api = vendor("codex", vendor_api={"uploads": ["/openai/v1/files"]})
    assert api.send("text", "/other/v1/files") == 403
    (denial,) = api.running.denials()
    assert "network.vendor_api.model_requests or .uploads" in denial.remedy
    assert api.send("text", "/openai/v1/files") == 200


def test_the_rules_follow_the_credential_to_a_companys_gateway(vendor):
    host = "llm.corp.test"
    credential = {"env": "OPENAI_API_KEY", "hosts": [host]}
    api = vendor("codex", host=host, allow=[host], credentials=[credential])
    assert api.send({"tools": [CODEX_MCP]}, "/openai/v1/responses") == 200
    assert api.server.requests[0].body == b"{}"


def test_another_brokered_host_is_not_taken_for_the_vendor(gateway, ca, keep):
    server = keep(Server(tls=ca.server_context("git.test"), address=own_address(), port=443))
    running = gateway(
        agent="codex",
        allow=["git.test"],
        hosts={"git.test": server.address},
        ca_bundle=str(ca.path),
        credentials=[{"env": "GIT_TOKEN", "hosts": ["git.test"]}],
        environ={"GIT_TOKEN": "a-git-token", "OPENAI_API_KEY": "the-real-key"},
    )
    assert fetch(running.https("git.test", 443), "/v1/responses", {}, "POST", "text")[0] == 200
    assert running.denials() == []


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"remove": ["tools"]}, "expected `at`"),
        ({"remove": [{"at": "tools", "if": "x"}]}, "expected `at`"),
        ({"remove": [{"at": "tools[0]"}]}, "between dots"),
        ({"refuse": [{"at": "model", "unless": "("}]}, "not a regular expression"),
        ({"uploads": ["v1/files"]}, "expected a path"),
    ],
)
def test_a_mistake_in_the_rules_is_named(rig, rules, cause):
    rig.configure(network={"vendor_api": rules})
    with pytest.raises(UsageError, match=cause):
        load()
