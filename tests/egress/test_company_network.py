"""The host's own proxy and a private CA."""

import base64
import http.client
import ssl

import pytest
from support.gateway import fetch
from support.tls import Exchange, Server

from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.network.upstream_proxy import UpstreamProxies
from hermes_sandboxed_acp.policy.network.hosts import Endpoint

LOGIN = "Basic " + base64.b64encode(b"me:p@ss").decode()


def inspecting_proxy(ca, **options):
    """Ends TLS itself under the company's CA, and answers for any site."""
    context = ca.server_context("a.test")

    def respond(exchange):
        if exchange.command != "CONNECT":
            return exchange.reply("through the proxy")
        if exchange.headers["Proxy-Authorization"] != LOGIN:
            return exchange.reply(status=407)
        exchange.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        exchange.close_connection = True
        with context.wrap_socket(exchange.connection.dup(), server_side=True) as inner:
            Exchange(inner, exchange.client_address, exchange.server)

    return Server(respond, **options)


@pytest.mark.parametrize("mode", ["broker", "direct"])
def test_requests_succeed_behind_an_inspecting_proxy_with_no_dns(gateway, ca, keep, resolver, mode):
    proxy = keep(inspecting_proxy(ca))
    running = gateway(
        allow=["a.test"],
        ca_bundle=str(ca.path),
        credentials=[{"env": "KEY", "hosts": ["a.test"], "mode": mode}],
        environ={"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.port}/", "KEY": "the-real-key"},
    )
    assert fetch(running.https("a.test", 443), headers={"x-api-key": running.env["KEY"]}) == (
        200,
        "through the proxy",
    )
    assert running.ask("CONNECT b.test:443 HTTP/1.1\r\n\r\n")[0] == 403
    assert [request.path for request in proxy.requests] == ["a.test:443", "/"]
    assert proxy.requests[1].headers["x-api-key"] == "the-real-key"
    assert "p%40ss" not in str(running.env)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_plain_http_goes_to_the_proxy_as_a_url(gateway, ca, keep, resolver, scheme):
    proxy = keep(
        inspecting_proxy(ca, tls=ca.server_context("127.0.0.1") if scheme == "https" else None)
    )
    environ = {"http_proxy": f"{scheme}://me:p@ss@127.0.0.1:{proxy.port}"}
    running = gateway(allow=["a.test:80"], ca_bundle=str(ca.path), environ=environ)
    assert (
        fetch(http.client.HTTPConnection("127.0.0.1", running.port), "http://a.test/x")[1]
        == "through the proxy"
    )
    assert (proxy.requests[0].path, proxy.requests[0].headers["Proxy-Authorization"]) == (
        "http://a.test:80/x",
        LOGIN,
    )


def test_the_proxys_refusal_is_explained(gateway, ca, keep, resolver):
    proxy = keep(inspecting_proxy(ca))
    running = gateway(allow=["a.test"], environ={"HTTPS_PROXY": f"127.0.0.1:{proxy.port}"})
    status, body = running.ask("CONNECT a.test:443 HTTP/1.1\r\n\r\n")
    assert status == 502 and "407" in body and "password" in body


def test_a_name_known_to_be_private_is_not_handed_to_the_proxy(gateway, ca, keep, resolver):
    proxy = keep(inspecting_proxy(ca))
    resolver.answers["a.test"] = [["127.0.0.9"]]
    running = gateway(allow=["a.test"], environ={"HTTPS_PROXY": f"127.0.0.1:{proxy.port}"})
    status, body = running.ask("CONNECT a.test:443 HTTP/1.1\r\n\r\n")
    assert status == 403 and "private or special" in body
    assert proxy.connections == 0


def test_no_proxy_sends_a_host_straight_to_its_address(gateway, ca, keep, resolver):
    proxy, server = keep(inspecting_proxy(ca)), keep(Server(tls=ca.server_context("a.test")))
    resolver.answers["a.test"] = [["127.0.0.1"]]
    environ = {"HTTPS_PROXY": f"127.0.0.1:{proxy.port}", "NO_PROXY": ".test"}
    running = gateway(allow=[f"a.test:{server.port}", f"127.0.0.1:{server.port}"], environ=environ)
    assert fetch(running.https("a.test", server.port, ca.client_context())) == (200, "hello")
    assert proxy.connections == 0


@pytest.mark.parametrize(
    ("no_proxy", "pinned_to", "proxied"),
    [
        ("*", None, False),
        ("<local>, Corp.Example", None, False),
        ("*.corp.example", None, False),
        ("git.corp.example:443", None, False),
        ("git.corp.example:22", None, True),
        ("orp.example,10.0.0.0/8", None, True),
        ("10.0.0.0/8", "10.1.1.1", False),
        ("", "10.1.1.1", True),
        ("", "127.0.0.1", False),
    ],
)
def test_which_targets_skip_the_proxy(no_proxy, pinned_to, proxied):
    proxies = UpstreamProxies({"https_proxy": "proxy.example:3128", "no_proxy": no_proxy})
    chosen = proxies.choose(
        Endpoint("git.corp.example", 443), [pinned_to] if pinned_to else [], plain_http=False
    )
    assert bool(chosen) == proxied


@pytest.mark.parametrize(
    "url", ["socks5://me:hunter2@proxy.example:1080", "http://me:hunter2/x@proxy.example"]
)
def test_an_unusable_proxy_stops_the_launch_without_showing_its_password(gateway, url):
    with pytest.raises(UsageError, match="HTTPS_PROXY") as raised:
        gateway(allow=["a.test"], environ={"HTTPS_PROXY": url})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("form", ["DER", "Windows", "with its key"])
def test_a_ca_file_works_as_people_save_it(gateway, ca, form):
    pem = ca.path.read_bytes()
    ca.path.write_bytes(
        {
            "DER": ssl.PEM_cert_to_DER_cert(pem.decode()),
            "Windows": "\ufeff# Société\n".encode() + pem.replace(b"\n", b"\r\n"),
            "with its key": b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n" + pem,
        }[form]
    )
    files = gateway(ca_bundle=str(ca.path)).gateway.home_files
    assert files[".acp-sandbox/added.pem"] == pem
    assert (
        files[".acp-sandbox/roots.pem"].startswith(pem)
        and files[".acp-sandbox/roots.pem"].count(b"BEGIN") > 50
    )


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "certificates"), (b"<p>", "certificates")]
)
def test_an_unusable_ca_file_stops_the_launch(gateway, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        gateway(ca_bundle=str(tmp_path / "ca.pem"))
