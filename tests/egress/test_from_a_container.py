"""The network as programs in a real container find it."""

import json
import subprocess

from support.client_image import RECIPE, client_image
from support.gateway import Echo
from support.rig import IMAGE, engine
from support.tls import Server, own_address

KEY = "real-key-0123456789abcdefghij"
CLIENTS = ("node", "java", "curl", "curl-direct", "git", "python")


def test_the_container_has_only_loopback_and_reaches_only_the_allowed_listener(rig, keep):
    allowed, other = keep(Server()), keep(Server())
    rig.configure(network={"hosts": {"a.test": "127.0.0.1", "b.test": "127.0.0.1"}})
    script = f"""
        tail -n +3 /proc/net/dev | cut -d: -f1
        getent hosts b.test || echo no-dns
        for way in --noproxy\\ '*' --noproxy\\ none; do
            for url in a.test:{allowed.port} a.test:{other.port} \\
                       b.test:{allowed.port} 127.0.0.1:{other.port}; do
                curl -sf $way http://$url/ || printf refused; echo
            done
        done
    """
    done = rig.exec(f"set -f; {script}", "--allow", f"a.test:{allowed.port}")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [
        "lo",
        "no-dns",
        *["hello", "refused", "refused", "refused"] * 2,
    ], done.stderr
    assert (allowed.connections, other.connections) == (2, 0)
    assert f"--allow b.test:{allowed.port}" in done.stderr


def test_an_allowed_localhost_port_leads_to_the_hosts(rig, keep):
    allowed, other = keep(Server()), keep(Server())
    script = f"curl -s localhost:{allowed.port}; curl -s localhost:{other.port}"
    done = rig.exec(script, "--allow", f"localhost:{allowed.port}")
    assert (done.stdout, done.returncode) == ("hello", 7)  # With 7, curl could not connect.
    assert other.connections == 0


def test_plain_tcp_reaches_an_allowed_port_whose_server_speaks_first(rig, keep):
    server = keep(Echo(banner=b"220 ready\n"))
    rig.configure(
        network={"allow": [f"*.corp.test:{server.port}"], "hosts": {"db.corp.test": "127.0.0.1"}}
    )
    program = [
        "import socket",
        f"server = socket.create_connection(('db.corp.test', {server.port}))",
        "lines = server.makefile()",
        "print(lines.readline())",
        "server.sendall(b'QUIT')",
        "server.shutdown(socket.SHUT_WR)",
        "print(lines.read())",
    ]
    rig.write({"talk.py": "\n".join(program)})
    done = rig.exec("python3 talk.py")
    assert (done.returncode, done.stdout.split()) == (0, ["220", "ready", "QUIT"]), done.stderr


def test_node_java_curl_git_and_python_reach_the_allowed_hosts_and_no_other(rig, ca, keep):
    repository = rig.folder / "git"
    repository.mkdir()
    (repository / "greeting").write_text("hello")
    make = (
        "git init -q && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a"
        " && git update-server-info"
    )
    subprocess.run(make, shell=True, cwd=repository, check=True)

    def respond(exchange):
        if not exchange.path.startswith("/git/"):
            return exchange.reply("hello")
        file = repository / ".git" / exchange.path.removeprefix("/git/").partition("?")[0]
        exchange.reply(file.read_bytes()) if file.exists() else exchange.reply(status=404)

    names = ("brokered.test", "tunnelled.test", "other.test")
    servers = {
        n: keep(Server(respond, tls=ca.server_context(n), address=own_address(), port=443))
        for n in names
    }
    rig.configure(
        network={
            "allow": names[:2],
            "hosts": {n: servers[n].address for n in names},
            "ca_bundle": str(ca.path),
        },
        credentials=[{"env": "API_KEY", "hosts": ["brokered.test"]}],
    )
    rig.write({file.name: file.read_bytes() for file in RECIPE.iterdir()})
    done = rig.cli(
        "exec", "--image", client_image(), "--", "sh", "all.sh", *names, env={"API_KEY": KEY}
    )
    expected = [
        f"{c} {n} {'failed' if n == 'other.test' else 'hello'}" for c in CLIENTS for n in names
    ]
    assert sorted(done.stdout.splitlines()) == sorted(expected), done.stderr
    assert {request.headers["x-api-key"] for request in servers["brokered.test"].requests} == {KEY}
    assert KEY not in {
        request.headers["x-api-key"] for request in servers["tunnelled.test"].requests
    }
    assert servers["other.test"].connections == 0


def test_a_brokered_key_is_nowhere_in_the_container_the_engine_or_our_state(rig, ca, keep):
    def send_key_back(exchange):
        exchange.reply(exchange.headers["x-api-key"])

    server = keep(
        Server(send_key_back, tls=ca.server_context("a.test"), address=own_address(), port=443)
    )
    script = """
        curl -s -H "x-api-key: $API_KEY" https://a.test/ >/tmp/sent-back
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find ~ /tmp . -type f -exec cat {} +
        printf '\\nlooked\\n'; read -r _
    """
    for mode in ("broker", "direct"):
        rig.configure(
            network={
                "allow": ["a.test"],
                "hosts": {"a.test": server.address},
                "ca_bundle": str(ca.path),
            },
            credentials=[{"env": "API_KEY", "hosts": ["a.test"], "mode": mode}],
            pass_env=["API_KEY"],
        )
        process = rig.start(
            "exec", "--image", IMAGE, "--", "sh", "-c", script, env={"API_KEY": KEY}
        )
        seen = b""
        while (line := process.stdout.readline()) not in (b"looked\n", b""):
            seen += line
        (container,) = rig.containers()
        outside = json.dumps(engine().api.inspect_container(container["Id"])).encode()
        outside += process.communicate(b"\n")[1]
        assert process.returncode == 0
        outside += b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
        assert server.requests.pop().headers["x-api-key"] == KEY
        assert (KEY.encode() in seen) == (mode == "direct")
        assert b'"connection"' in outside and KEY.encode() not in outside


def test_an_unreadable_ca_file_starts_no_container(rig):
    rig.configure(network={"ca_bundle": "missing.pem"})
    result = rig.turn("touch ran")
    assert (result["status"], result["error"]["code"]) == (2, "bad_config")
    assert "missing.pem" in result["error"]["message"]
    assert not (rig.workspace / "ran").exists()
