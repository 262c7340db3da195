"""CONNECT and plain HTTP through a real gateway."""

import http.client
import os
import socket
import threading

import pytest
from support.gateway import (
    Echo,
    client_hello,
    fetch,
    read_all,
    read_until,
    reply_on,
    with_extension,
)
from support.rig import eventually
from support.tls import Server, own_address

from hermes_sandboxed_acp.network import connection as connection_module


def both_paths(authority):
    return [
        f"CONNECT {authority} HTTP/1.1\r\n\r\n",
        f"GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n",
    ]


def pinned(gateway, server, **more):
    return gateway(allow=[f"a.test:{server.port}"], hosts={"a.test": server.address}, **more)


REFUSED = [
    "X.A.test.:443",
    "\uff58.a.test:443",
    "x\u3002a.test:443",
    "ba.test:443",
    "y.a.test:22",
    "y\0.a.test:443",
]


@pytest.mark.parametrize(
    "authority", [*REFUSED, "x.a.test\0.y.a.test:443", "y.a.test:443@x.a.test:443"]
)
def test_both_paths_refuse_every_spelling_and_look_nothing_up(gateway, resolver, authority):
    running = gateway(allow=["*.a.test:443"], deny=["x.a.test"])
    assert [running.ask(request)[0] for request in both_paths(authority)] == [403, 403]
    assert len(running.denials()) == 1
    assert len(running.events("denial")) == 2, "each refusal is one line of the log"
    assert resolver.queries == []
    assert [running.ask(request)[0] for request in both_paths("Y.a.test.:443")] == [502, 502]
    assert resolver.queries == ["y.a.test", "y.a.test"]


def test_a_refusal_says_why_and_names_the_flag(gateway):
    running = gateway()
    status, body = running.ask("GET http://b.test/ HTTP/1.1\r\nHost: b.test\r\n\r\n")
    (denial,) = running.denials()
    assert (status, denial.kind, denial.target) == (403, "network", "b.test:80")
    assert (
        "not in network.allow" in body
        and "--allow b.test:80" in body
        and "--allow b.test:80" in denial.remedy
    )


def test_a_name_that_resolves_to_loopback_is_refused(gateway, resolver, keep):
    server = keep(Server())
    resolver.answers["a.test"] = [["127.0.0.1"], ["::ffff:127.0.0.1"]]
    running = gateway(allow=[f"a.test:{server.port}"])
    for request in both_paths(f"a.test:{server.port}"):
        status, body = running.ask(request)
        assert status == 403 and "private or special" in body
    assert server.connections == 0


def test_the_checked_address_is_the_one_dialled(gateway, resolver, keep):
    checked = keep(Server(address=own_address()))
    rebound = keep(Server(address=own_address(), port=checked.port))
    dead = own_address()
    resolver.answers["a.test"] = [[rebound.address, dead, checked.address], [rebound.address]]
    running = gateway(
        allow=[f"{host}:{checked.port}" for host in ("a.test", dead, checked.address)]
    )
    assert running.ask(both_paths(f"a.test:{checked.port}")[1]) == (200, "hello")
    assert (resolver.queries, rebound.connections) == (["a.test"], 0)


def test_localhost_can_be_allowed_by_name(gateway, keep):
    server = keep(Server())
    assert gateway(allow=[f"localhost:{server.port}"]).ask(
        both_paths(f"localhost:{server.port}")[1]
    ) == (200, "hello")


def test_an_unreachable_host_is_a_502_that_the_user_hears_of(gateway):
    running = gateway(allow=["a.test"], hosts={"a.test": own_address()})
    assert running.ask("CONNECT a.test:443 HTTP/1.1\r\n\r\n")[0] == 502
    assert running.told == ["Cannot reach a.test:443: Connection refused."]
    assert running.denials() == []


def test_tls_runs_end_to_end_and_is_audited_with_byte_counts(gateway, ca, keep):
    server = keep(
        Server(
            lambda e: e.reply("x" * 500_000), tls=ca.server_context("a.test"), address=own_address()
        )
    )
    running = pinned(gateway, server)
    connection = running.https("a.test", server.port, ca.client_context())
    assert fetch(connection, method="POST", body=bytes(100_000)) == (200, "x" * 500_000)
    connection.close()
    (event,) = eventually(lambda: running.events("connection"))
    assert (event["target"], event["address"]) == (
        f"a.test:{server.port}",
        f"{server.address}:{server.port}",
    )
    assert event["rule"] == f"network.allow has a.test:{server.port}"
    assert 100_000 < event["sent"] < 110_000 and 500_000 < event["received"] < 510_000


def in_small_records(hello):
    pieces = [hello[start : start + 3] for start in range(5, len(hello), 3)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


BAD_CLIENT_HELLOS = {
    "another name": client_hello("b.test"),
    "another name, late": client_hello("b.test", padding=3000),
    "another name, in pieces": in_small_records(client_hello("b.test")),
    "a second name": with_extension(client_hello("b.test"), 0, b"\0\x09\0\0\x06a.test"),
    "no name": client_hello(None),
    "SSL 2 framing": b"\x80\x2e\x01\x03\x03" + bytes(43),
    "an alert first": b"\x15\x03\x03\0\2\1\x5a" + client_hello("b.test"),
    "malformed": b"\x16\x03\x01\0\6\1\0\0\2\3\3",
    "endless": b"\x16\x03\x01\x40\0\1\xff\xff\xff"
    + bytes(0x3FFC)
    + (b"\x16\x03\x01\x40\0" + bytes(0x4000)) * 3,
}


@pytest.mark.parametrize("port", [443, 8443])
@pytest.mark.parametrize("way", ["tunnel", "direct"])
def test_a_client_hello_must_name_the_allowed_host(gateway, keep, way, port):
    server = keep(Echo(own_address(), port))
    running = pinned(gateway, server)
    for kind, hello in BAD_CLIENT_HELLOS.items():
        with getattr(running, way)("a.test", port) as client:
            client.sendall(hello)
            assert read_all(client) == b"", kind
        assert len(running.denials()) == 1, kind
    eventually(lambda: server.ended == len(BAD_CLIENT_HELLOS))
    assert server.received == b""
    for hello in (
        client_hello("A.test"),
        client_hello("a.test", 3000),
        in_small_records(client_hello("a.test")),
    ):
        with getattr(running, way)("a.test", port) as client:
            client.sendall(hello)
            client.shutdown(socket.SHUT_WR)
            assert read_all(client) == hello


def test_an_allowed_address_needs_no_name_but_takes_no_other(gateway, keep):
    server = keep(Echo(own_address(), 443))
    running = gateway(allow=[server.address])
    for hello, passes in ((client_hello(None), True), (client_hello("b.test"), False)):
        with running.tunnel(server.address, 443) as client:
            client.sendall(hello)
            client.shutdown(socket.SHUT_WR)
            assert read_all(client) == (hello if passes else b"")


def test_port_443_carries_only_tls(gateway, keep):
    server = keep(Echo(own_address(), 443, banner=b"SSH-2.0\r\n"))
    running = pinned(gateway, server)
    with running.tunnel("a.test", 443) as client:
        client.sendall(b"SSH-2.0-client\r\n")
        assert read_all(client) == b""
    assert "TLS ClientHello" in running.denials()[0].rule


@pytest.mark.parametrize("first", [b"ping", b"GET key", b"\x16", b"\0\0\0\x08", b"EHLO me\r\n"])
def test_other_ports_carry_plain_tcp_whoever_speaks_first(gateway, keep, first):
    server = keep(Echo(banner=b"220 ready\r\n"))
    with pinned(gateway, server).direct("a.test", server.port) as client:
        assert read_until(client, b"\r\n") == b"220 ready\r\n"
        client.sendall(first)
        assert read_until(client, first) == first
        rest = b"\0\n" + os.urandom(2 << 20)
        threading.Thread(
            target=lambda: (client.sendall(rest), client.shutdown(socket.SHUT_WR))
        ).start()
        assert read_all(client) == rest


@pytest.mark.parametrize("sent_first", [1, 3, 12])
@pytest.mark.parametrize(
    "opening", [client_hello("b.test"), b"FETCH / HTTP/1.1\r\nHost: b.test\r\n\r\n"], ids=len
)
def test_a_slow_opening_is_checked_all_the_same(gateway, keep, opening, sent_first):
    server = keep(Echo())
    running = pinned(gateway, server)
    with running.tunnel("a.test", server.port) as client:
        client.sendall(opening[:1])
        assert client.recv(1) == opening[:1]
        client.sendall(opening[1:sent_first])
        client.sendall(opening[sent_first:])
        read_all(client)
    assert "names another host" in running.denials()[0].rule
    assert b"b.test" not in server.received


def test_a_first_line_cannot_outlast_the_check(gateway, keep):
    server = keep(Echo())
    running = pinned(gateway, server)
    with running.tunnel("a.test", server.port) as client:
        client.sendall(b"GET /" + b"x" * 20_000)
        read_all(client)
    assert "first line is longer" in running.denials()[0].rule


def test_every_request_in_a_plain_tunnel_must_name_the_host(gateway, keep):
    server = keep(Server())
    running = pinned(gateway, server)
    for bad in ("GET / HTTP/1.1\r\nHost: b.test", "GET http://b.test/ HTTP/1.1\r\nHost: a.test"):
        with running.direct("a.test", server.port) as client:
            client.sendall(b"G")
            client.sendall(b"ET / HTTP/1.1\r\nHost: A.test\r\n\r\n")
            assert reply_on(client) == (200, "hello")
            client.sendall(f"{bad}\r\n\r\n".encode())
            assert reply_on(client)[0] == 403
    assert len(server.requests) == 2


def test_each_request_on_a_proxy_connection_is_checked(gateway, keep):
    one, two, other = (keep(Server(lambda e: e.reply(e.body or e.path))) for _ in range(3))
    running = gateway(
        allow=[f"a.test:{one.port}", f"a.test:{two.port}"], hosts={"a.test": "127.0.0.1"}
    )
    connection = http.client.HTTPConnection("127.0.0.1", running.port)
    assert fetch(connection, f"http://a.test:{one.port}?q", {"Proxy-Authorization": "x"}) == (
        200,
        "/?q",
    )
    assert fetch(connection, f"http://a.test:{one.port}/", method="HEAD") == (200, "")
    assert (
        fetch(
            connection, f"http://a.test:{two.port}/", method="PUT", body=iter([b"in ", b"chunks"])
        )[1]
        == "in chunks"
    )
    assert fetch(connection, f"http://a.test:{other.port}/")[0] == 403
    assert (one.connections, two.connections, other.connections) == (1, 1, 0)
    assert "Proxy-Authorization" not in one.requests[0].headers


def test_an_http_1_0_client_and_a_server_that_closes_are_served(gateway, keep):
    def reply_and_close(exchange):
        exchange.stream([b"one ", b"two"])
        exchange.close_connection = True

    server = keep(Server(reply_and_close))
    assert pinned(gateway, server).ask(f"GET http://a.test:{server.port}/ HTTP/1.0\r\n\r\n") == (
        200,
        "one two",
    )


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        ("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", 400),
        ("nonsense\r\n\r\n", 400),
        ("GET URL HTTP/1.1\r\nHost: b.test\r\n\r\n", 403),
        ("GET URL HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n", 400),
        (
            "POST URL HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\n"
            "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            400,
        ),
        ("CONNECT a.test:443 SPDY/3\r\n\r\n", 400),
        ("CONNECT a.test HTTP/1.1\r\n\r\n", 403),
        pytest.param("GET URL HTTP/1.1\r\nX: " + "x" * 200_000, 431, id="endless head"),
    ],
)
def test_bad_requests_are_answered_and_reach_no_server(gateway, keep, request_text, status):
    server = keep(Server())
    assert (
        pinned(gateway, server).ask(request_text.replace("URL", f"http://a.test:{server.port}/"))[0]
        == status
    )
    assert server.connections == 0


def test_silent_handshakes_are_dropped(gateway, keep, monkeypatch):
    server = keep(Echo(own_address(), 443))
    running = pinned(gateway, server)
    monkeypatch.setattr(connection_module, "HANDSHAKE_SECONDS", 0.1)
    for client in (running.socket(), running.direct("a.test", 443)):
        with client:
            assert read_all(client) == b""
    eventually(lambda: server.ended == 1)


def test_a_direct_connection_is_checked_like_any_other(gateway, keep):
    server = keep(Echo(banner=b"hello"))
    running = gateway(allow=["a.test"], hosts={"a.test": "127.0.0.1"})
    for host, port in (
        ("a.test", server.port),
        ("127.0.0.1", server.port),
        ("a.test", -1),
        ("", 443),
    ):
        with running.direct(host, port) as client:
            assert read_all(client) == b""
    assert [denial.rule for denial in running.denials()] == [
        *["not in network.allow"] * 2,
        *["not a valid host and port"] * 2,
    ]
    assert server.ended == 0


def test_a_failed_lookup_inside_is_reported_with_its_flag(gateway):
    running = gateway(allow=["a.test"])
    for name in ("a.test", "b.test"):
        running.gateway.note_lookup(name)
    (denial,) = running.denials()
    assert "--allow b.test " in denial.remedy
