"""A published port through a sandbox's life, and on each front, with the real engine."""

import asyncio
import contextlib
import json
import socket

import pytest
from support.published import ECHO_SERVERS, connect, exchange, host_ports
from support.puppet import Editor
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.channel.host import PROXY_PORT
from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.network.inbound import connect_inside
from hermes_sandboxed_acp.network.publishing import MAX_CONNECTIONS
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter

ECHOED = b"127.0.0.1\nhelloend"


@pytest.fixture
def taken():
    """A port that another program of the host listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@contextlib.asynccontextmanager
async def sandbox_of(rig, told):
    settings = loader.load(agent="shell", flags={"image": IMAGE})
    async with Sandbox(settings, rig.workspace, new_reporter(settings, {}, told.append)) as sandbox:
        yield sandbox


async def start_servers(sandbox):
    process = await sandbox.spawn(["python3", "-c", ECHO_SERVERS])
    assert (await process.stdio.read()).startswith(b"listening")


def fill_and_empty(port):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(port)) for _ in range(MAX_CONNECTIONS)]
        assert {client.recv(10) for client in clients} == {b"127.0.0.1\n"}
        with connect(port) as one_more:
            assert one_more.recv(10) == b""

    def is_served():
        with connect(port) as client:
            return client.recv(10)

    eventually(is_served)


def test_a_port_outlasts_its_container_is_bounded_and_ends_with_the_sandbox(rig, taken):
    rig.configure(network={"publish": [f"{taken}:7001"]})
    told = []

    async def main():
        async with sandbox_of(rig, told) as sandbox:
            port = host_ports(told[-1])[7001]
            assert port != taken and f"port {taken} of this machine is not free" in told[-1]
            assert f"http://127.0.0.1:{port}/" in sandbox.reporter.take_notes_for_agent()[-1]
            await start_servers(sandbox)
            await asyncio.to_thread(fill_and_empty, port)
            assert f"since {MAX_CONNECTIONS} are open already" in told[-1]

            await sandbox.stop()
            assert b" 502 " in await asyncio.to_thread(exchange, port, b"GET / HTTP/1.1\r\n\r\n")
            await sandbox.launch()
            await start_servers(sandbox)
            assert await asyncio.to_thread(exchange, port, b"hello") == ECHOED
        with pytest.raises(ConnectionRefusedError):
            connect(port)

    asyncio.run(main())


def test_a_host_that_is_allowed_later_does_not_lead_back_in(rig, taken):
    curl = "curl -s --noproxy '' -o /dev/null -w '%{http_connect} ' -m 0.5 -p"
    script = f"read -r ports; for port in $ports; do {curl} http://127.0.0.1:$port/; done"
    process = rig.start("exec", "--image", IMAGE, "--publish", "0:7001", "--", "sh", "-c", script)
    port = host_ports(process.stderr.readline().decode())[7001]
    rig.cli("allow", f"127.0.0.1:{port}", f"127.0.0.1:{taken}").check_returncode()
    out, errors = process.communicate(f"{port} {taken}\n".encode())
    assert out.split() == [b"403", b"200"] and b"leads back into the sandbox" in errors


def test_the_supervisor_dials_none_of_its_own_listeners(rig, taken):
    """The policy refuses these ports too, but the agent chooses those of a sign-in's callback."""
    rig.configure(network={"allow": [f"localhost:{taken}"]})

    async def main():
        async with sandbox_of(rig, []) as sandbox:
            await start_servers(sandbox)
            return [await connect_inside(sandbox.channel, p) for p in (PROXY_PORT, taken, 7001)]

    proxy, route, agents_server = asyncio.run(main())
    assert proxy is None and route is None and agents_server


def test_a_typed_port_that_is_taken_stops_a_run_but_not_doctor_or_models(rig, taken):
    flags = ("--agent", "shell", "--image", IMAGE, "--publish", f"{taken}:80")
    result = rig.run(*flags, "touch ran")
    assert (result["status"], result["error"]["code"]) == (3, "port_in_use")
    assert f"127.0.0.1:{taken}: address already in use" in result["stderr"]
    assert "0:80" in result["error"]["remedy"] and not (rig.workspace / "ran").exists()

    examined = rig.cli("doctor", *flags)
    assert examined.returncode == 0, examined.stdout + examined.stderr
    assert rig.cli("log", "--list").stdout.split() == [result["run_id"]]
    assert len(rig.cli("log", "--list", "--all").stdout.split()) == 4
    assert rig.cli("models", *flags).returncode == 0


def test_an_editor_is_told_the_url_of_a_server_that_stays_up_between_turns(rig):
    rig.write({"servers.py": ECHO_SERVERS})
    editor = Editor(
        rig, "--agent", "shell", "--image", IMAGE, "--permission=allow", "--publish=0:7001"
    )
    script = (
        "sleep 600 | python3 servers.py >/tmp/up 2>&1 & until test -s /tmp/up; do sleep .1; done"
    )
    editor.prompt(editor.open(), f"({script}) >/dev/null 2>&1")
    port = host_ports(json.dumps(editor.seen))[7001]
    assert exchange(port, b"hello") == ECHOED
    assert editor.leave() == 0
