"""The credential broker, between a real TLS client and real TLS servers."""

import base64
import hashlib
import itertools
import json
import ssl
import threading

import pytest
import websocket
from support.gateway import PATIENCE, fetch, read_all, read_until, reply_on
from support.rig import eventually
from support.tls import PrivateCA, Server, own_address

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.policy.secrets.response_masking import ResponseMask, WebSocketMask

KEY = "sk-real-0123456789abcdefghij"
MASKED = "*" * len(KEY)


class Scene:
    """a.test has the credential. b.test is allowed too."""

    def __init__(self, gateway, ca, keep, **credential):
        self.a, self.b = (
            keep(Server(tls=ca.server_context(name), address=own_address(), port=443))
            for name in ("a.test", "b.test")
        )
        self.plain = keep(Server(address=self.a.address, port=80))
        self.running = gateway(
            allow=["a.test", "a.test:80", "b.test"],
            hosts={"a.test": self.a.address, "b.test": self.b.address},
            ca_bundle=str(ca.path),
            credentials=[
                {"env": "A_KEY", "hosts": ["a.test"], **credential},
                {"env": "B_KEY", "hosts": ["b.test"]},
            ],
            environ={"A_KEY": f"{KEY}\n"},
        )
        self.placeholder = self.running.env["A_KEY"]
        self.signed = {"x-api-key": self.placeholder}

    def connect(self, host="a.test"):
        return self.running.https(host, 443)

    def socket(self):
        return self.running.inside_context().wrap_socket(
            self.running.direct("a.test", 443), server_hostname="a.test"
        )


@pytest.fixture
def scene(gateway, ca, keep):
    return Scene(gateway, ca, keep)


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def test_the_container_gets_a_placeholder_and_no_key_of_any_kind(scene):
    given = json.dumps(scene.running.env).encode() + b"".join(
        scene.running.gateway.home_files.values()
    )
    assert KEY.encode() not in given and b"PRIVATE KEY" not in given
    assert "B_KEY" not in scene.running.env


def test_the_server_gets_the_key_in_each_usual_form_on_one_connection(scene):
    connection = scene.connect()
    for header, form in (
        ("x-api-key", str),
        ("X-Goog-Api-Key", str),
        ("Authorization", "Bearer {}".format),
        ("Authorization", lambda key: basic(f"x-access-token:{key}")),
    ):
        assert fetch(connection, headers={header: form(scene.placeholder)}) == (200, "hello")
        assert scene.a.requests[-1].headers[header] == form(KEY)
    assert scene.a.connections == 1
    connection.close()
    assert eventually(lambda: scene.running.events("connection"))[0]["brokered"]


def test_the_key_goes_only_in_its_own_header(gateway, ca, keep):
    scene = Scene(gateway, ca, keep, header="X-Token")
    headers = dict.fromkeys(("x-token", "x-api-key", "x-other"), scene.placeholder)
    assert (
        fetch(scene.connect(), f"/?key={scene.placeholder}", headers, "POST", scene.placeholder)[0]
        == 200
    )
    (request,) = scene.a.requests
    assert [name for name, value in request.headers.items() if KEY in value] == ["x-token"]
    assert KEY not in request.path + request.body.decode()


def test_other_hosts_are_not_intercepted_and_get_no_key(scene, ca):
    assert (
        fetch(scene.running.https("b.test", 443, ca.client_context()), headers=scene.signed)[0]
        == 200
    )
    assert scene.b.requests[0].headers["x-api-key"] == scene.placeholder
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(scene.running.https("a.test", 443, ca.client_context()))


@pytest.mark.parametrize(
    "lines",
    [
        "GET / HTTP/1.1\r\nx-api-key: theirs",
        "GET / HTTP/1.1\r\nx_api_key: theirs",
        "GET / HTTP/1.1\r\nx-api-key: OURS\r\nx-api-key: theirs",
        "GET / HTTP/1.1\r\nx-api-key: OURS\r\nAuthorization: Bearer theirs",
        "GET / HTTP/1.1\r\nx-api-key: theirs, OURS",
        "GET / HTTP/1.1\r\nx-api-key: theirs OURS",
        "GET / HTTP/1.1\r\nx-api-key: OURS\r\n theirs",
        "GET / HTTP/1.1\r\nAuthorization: BASIC",
        "GET /?%6bey=theirs-0123456789abcdefghij HTTP/1.1\r\nx-api-key: OURS",
    ],
)
def test_anyone_elses_key_is_refused_also_on_a_later_request(scene, lines):
    lines = lines.replace("OURS", scene.placeholder).replace(
        "BASIC", basic(f"theirs:{scene.placeholder}")
    )
    with scene.socket() as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        assert reply_on(client)[0] == 200
        client.sendall(f"{lines}\r\nHost: a.test\r\n\r\n".encode())
        status, body = reply_on(client)
    assert status == 403 and "not this sandbox's" in body and "theirs" not in body
    assert len(scene.a.requests) == len(scene.running.denials()) == 1


def test_the_host_header_cannot_choose_the_credential(gateway, ca, keep):
    b = keep(Server(tls=ca.server_context("a.test", "b.test"), address=own_address(), port=443))
    running = gateway(
        allow=["a.test", "b.test"],
        hosts={"a.test": own_address(), "b.test": b.address},
        ca_bundle=str(ca.path),
        credentials=[{"env": "A_KEY", "hosts": ["a.test"]}, {"env": "B_KEY", "hosts": ["b.test"]}],
        environ={"A_KEY": KEY, "B_KEY": "the-key-of-b"},
    )

    def send_to_b(variable, **headers):
        headers["x-api-key"] = running.env[variable]
        return fetch(running.https("b.test", 443), headers=headers)

    for (status, body), cause in (
        (send_to_b("A_KEY", Host="a.test"), "names another host"),
        (send_to_b("B_KEY", Host="a.test"), "names another host"),
        (send_to_b("A_KEY"), "not this sandbox's"),
    ):
        assert status == 403 and cause in body
    assert send_to_b("B_KEY") == (200, "hello")
    assert [request.headers["x-api-key"] for request in b.requests] == ["the-key-of-b"]


def test_plain_http_carries_neither_our_key_nor_another(scene):
    request = "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n{}\r\n"
    assert (
        "only over TLS"
        in scene.running.ask(request.format(f"x-api-key: {scene.placeholder}\r\n"))[1]
    )
    assert scene.running.ask(request.format("x-api-key: theirs\r\n"))[0] == 403
    assert scene.running.ask(request.format(""))[0] == 200
    assert len(scene.plain.requests) == 1


def test_an_https_url_sent_to_the_proxy_is_brokered_too(scene):
    request = (
        f"GET https://a.test/ HTTP/1.1\r\nHost: a.test\r\nx-api-key: {scene.placeholder}\r\n\r\n"
    )
    assert scene.running.ask(request)[0] == 200
    assert scene.a.requests[0].headers["x-api-key"] == KEY


@pytest.mark.parametrize("fault", ["unknown CA", "another name"])
def test_a_server_that_fails_verification_gets_nothing(gateway, ca, keep, tmp_path, fault):
    tls = (
        PrivateCA(tmp_path).server_context("a.test")
        if fault == "unknown CA"
        else ca.server_context("b.test")
    )
    server = keep(Server(tls=tls))
    running = gateway(
        allow=[f"a.test:{server.port}"],
        hosts={"a.test": "127.0.0.1"},
        ca_bundle=str(ca.path),
        credentials=[{"env": "KEY", "hosts": ["a.test"]}],
        environ={"KEY": KEY},
    )
    status, body = fetch(
        running.https("a.test", server.port), headers={"x-api-key": running.env["KEY"]}
    )
    assert status == 502 and "network.ca_bundle" in body
    assert server.requests == []


def test_our_certificates_verify_in_strict_mode_and_offer_http_1_1(scene):
    context = scene.running.inside_context()
    context.set_alpn_protocols(["h2", "http/1.1"])
    assert context.verify_flags & ssl.VERIFY_X509_STRICT
    with context.wrap_socket(
        scene.running.tunnel("a.test", 443), server_hostname="a.test"
    ) as client:
        assert client.getpeercert()["issuer"][0][0][1].startswith("acp-sandbox ")
        assert client.selected_alpn_protocol() == "http/1.1"


def test_a_client_with_only_http_2_is_refused_with_the_remedy_but_only_if_brokered(scene, ca):
    context = ca.client_context()
    context.set_alpn_protocols(["grpc-exp", "h2"])
    context.wrap_socket(scene.running.tunnel("b.test", 443), server_hostname="b.test").close()
    with pytest.raises(OSError):
        context.wrap_socket(scene.running.tunnel("a.test", 443), server_hostname="a.test")
    (denial,) = scene.running.denials()
    assert denial.target == "a.test:443" and "HTTP/2" in denial.rule
    assert "A_KEY `mode: direct`" in denial.remedy


def test_grpc_is_given_the_same_roots_as_openssl(scene):
    env = scene.running.env
    assert env["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] == env["SSL_CERT_FILE"]


def test_the_cursor_profile_selects_http_1_1(rig):
    assert json.loads(load(agent="cursor").environment.home_files[".cursor/cli-config.json"])[
        "network"
    ]["useHttp1ForAgent"]


def test_a_key_that_is_sent_back_is_masked_in_headers_bodies_and_across_chunks(scene):
    connection = scene.connect()
    scene.a.respond = lambda e: e.reply(
        f"bad key {e.headers['x-api-key']}", 401, {"X-Echo": e.headers["x-api-key"]}
    )
    connection.request("GET", "/", headers={**scene.signed, "Accept-Encoding": "gzip"})
    reply = connection.getresponse()
    assert (reply.headers["X-Echo"], reply.read().decode()) == (MASKED, f"bad key {MASKED}")
    assert scene.a.requests[0].headers.get_all("Accept-Encoding") == ["identity"]
    scene.a.respond = lambda e: e.stream([KEY[:10].encode(), KEY[10:].encode(), KEY[:10].encode()])
    assert fetch(connection)[1] == MASKED + KEY[:10]
    scene.a.respond = lambda e: e.reply(e.headers["Authorization"])
    assert set(
        fetch(connection, headers={"Authorization": basic(f"git:{scene.placeholder}")})[1][6:]
    ) == {"*"}


def test_no_way_of_cutting_the_stream_shows_more_than_three_letters():
    text = f"sk-sk-r{KEY}{KEY} sk-real".encode()
    for first, second in itertools.combinations(range(len(text) + 1), 2):
        mask = ResponseMask([KEY.encode()])
        pieces = [piece for piece in (text[:first], text[first:second], text[second:]) if piece]
        passed = [out for piece in pieces for out in mask.feed(piece)] + mask.flush()
        assert list(map(len, passed)) == list(
            map(len, pieces)
        )  # other cuts would confirm a guessed prefix
        shown = b"".join(passed)
        assert shown.startswith(b"sk-sk-r") and shown.endswith(b" sk-real")
        assert shown[10 : 7 + len(KEY)] == shown[10 + len(KEY) : -8] == MASKED[3:].encode()


@pytest.mark.parametrize("size", [10, 300, 70_000])
def test_a_websocket_frame_that_ends_like_a_key_is_not_held(size):
    frames = WebSocketMask(ResponseMask([KEY.encode()]))
    frame = websocket.ABNF(
        1, opcode=2, mask_value=0, data=bytes(size) + KEY.encode() + KEY[:9].encode()
    ).format()
    for _ in range(2):
        shown = b"".join(
            out for piece in (frame[:1], frame[1:-15], frame[-15:]) for out in frames.feed(piece)
        )
        assert shown == frame.replace(KEY.encode(), MASKED.encode())


def test_an_event_arrives_before_the_next_is_sent(scene):
    received = threading.Event()

    def events():
        yield b"data: one s"
        yield b"data: two" if received.wait(PATIENCE) else b"held back"

    scene.a.respond = lambda e: e.stream(events(), {"Content-Type": "text/event-stream"})
    connection = scene.connect()
    connection.request("GET", "/", headers=scene.signed)
    reply = connection.getresponse()
    assert reply.read(11) == b"data: one s"
    received.set()
    assert reply.read() == b"data: two"


def test_large_chunked_bodies_pass_both_ways(scene):
    scene.a.respond = lambda e: e.stream([e.body[:1], e.body[1:]])
    pieces = [f"{number:07}".encode() * 10_000 for number in range(60)]
    assert fetch(scene.connect(), "/", scene.signed, "POST", iter(pieces)) == (
        200,
        b"".join(pieces).decode(),
    )


def test_a_client_that_waits_for_100_continue_gets_it(scene):
    with scene.socket() as client:
        client.sendall(
            b"PUT / HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
        )
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        client.sendall(b"hi")
        assert reply_on(client)[0] == 200
    assert scene.a.requests[0].body == b"hi"


def test_a_server_that_closed_while_idle_is_dialled_again(scene):
    closed = threading.Semaphore(0)

    def reply_and_close(exchange):
        exchange.reply("hello")
        exchange.connection.shutdown(2)
        closed.release()

    scene.a.respond = reply_and_close
    connection = scene.connect()
    for _ in range(2):
        assert fetch(connection, headers=scene.signed) == (200, "hello")
        assert closed.acquire(timeout=PATIENCE)
    assert scene.a.connections == 2


def test_a_client_that_gives_up_ends_the_request_at_the_server(scene):
    ended = []
    scene.a.respond = lambda exchange: ended.append(exchange.rfile.read())
    with scene.socket() as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        eventually(lambda: scene.a.requests)
        assert not ended
    eventually(lambda: ended)


def test_a_reply_that_is_cut_short_does_not_look_whole(scene):
    def cut(exchange):
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
        exchange.close_connection = True

    scene.a.respond = cut
    with scene.socket() as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        assert read_all(client).endswith(b"half\r\n")


def test_a_websocket_is_signed_carried_and_masked(scene):
    def talk(exchange):
        proof = hashlib.sha1(
            (
                exchange.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            ).encode()
        )
        accept = base64.b64encode(proof.digest()).decode()
        exchange.reply(
            b"",
            101,
            {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept},
        )
        heard = websocket.frame_buffer(exchange.rfile.read, True).recv_frame().data
        answer = heard + exchange.headers["x-api-key"].encode()
        exchange.wfile.write(websocket.ABNF(1, opcode=1, mask_value=0, data=answer).format())
        exchange.rfile.read()

    scene.a.respond = talk
    with scene.socket() as client:
        connection = websocket.create_connection(
            "wss://a.test/", socket=client, header=scene.signed
        )
        connection.send("your key is ")
        assert connection.recv() == f"your key is {MASKED}"
    assert scene.a.requests[0].headers["x-api-key"] == KEY


def test_a_client_that_rejects_our_certificate_is_explained(scene, ca):
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(scene.running.https("a.test", 443, ca.client_context()))
    assert "mode: direct" in eventually(lambda: scene.running.told)[0]


def test_a_direct_credential_is_handed_over_and_nothing_is_intercepted(gateway):
    running = gateway(credentials=[{"env": "KEY", "mode": "direct"}], environ={"KEY": KEY})
    assert (running.env, running.gateway.home_files) == ({"KEY": KEY}, {})
    assert KEY not in running.reporter.redactor.redact(KEY)


@pytest.mark.parametrize(
    ("hosts", "key", "cause"),
    [
        ([], KEY, "names no hosts"),
        (["b.test"], KEY, "--allow b.test "),
        (["a.test"], f"{KEY}\r\nX: y", "line break"),
    ],
)
def test_a_credential_that_cannot_be_brokered_stops_the_launch(gateway, hosts, key, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        gateway(
            allow=["a.test"], credentials=[{"env": "KEY", "hosts": hosts}], environ={"KEY": key}
        )
    assert KEY not in str(raised.value)
