"""A program inside that dials `localhost`, and means a server of the host."""

import socket

import pytest
from support.tls import Server

from hermes_sandboxed_acp.report.missing_commands import MissingCommands


@pytest.mark.parametrize(
    "line",
    [
        "curl: (7) Failed to connect to localhost port 5432 after 0 ms: Couldn't connect to server",
        "Error: connect ECONNREFUSED 127.0.0.1:5432",
        "Error: connect ECONNREFUSED ::1:5432",
        "HTTPConnectionPool(host='localhost', port=5432): Max retries exceeded: Connection refused",
        "OSError: [Errno 111] Connect call failed ('127.0.0.1', 5432)",
        'connection to server at "localhost" (127.0.0.1), port 5432 failed: Connection refused',
        "dial tcp [::1]:5432: connect: connection refused",
        "Error 111 connecting to localhost:5432. Connection refused.",
        "Can't connect to MySQL server on '127.0.0.1:5432' (111)",
        "bash: line 1: /dev/tcp/localhost/5432: Connection refused",
    ],
)
def test_a_complaint_gives_its_port_however_it_is_cut(line):
    output = f"before\n{line}\nafter".encode()
    for cut in range(len(output)):
        missing = MissingCommands()
        read = missing.reader()
        read(output[:cut]), read(output[cut:])
        assert missing.ports == [5432], cut


def test_other_lines_give_none_and_a_flood_only_a_few():
    missing = MissingCommands()
    missing.scan("To connect open localhost:5432\nconnect ECONNREFUSED 192.0.2.1:5432")
    missing.scan("acp-sandbox refused localhost:5432: not in network.allow")
    missing.scan("refused localhost:0\nrefused localhost:99999\nrefused localhost:123456")
    assert not missing.ports
    missing.scan("\n".join(f"refused localhost:{port}" for port in range(2000, 9000)))
    assert len(missing.ports) == 8


def test_only_a_port_of_a_server_on_the_host_is_named_and_nothing_is_sent_to_it():
    missing = MissingCommands()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        missing.scan(f"connect ECONNREFUSED 127.0.0.1:{port}")
        assert f"--allow localhost:{port} " in missing.ports_notice()
        assert missing.ports_notice([str(port)]) == ""
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert missing.ports_notice() == ""


def test_the_notice_gives_a_flag_that_leads_to_the_hosts_port(rig):
    with Server(lambda exchange: exchange.reply("from the host")) as server:
        target = f"localhost:{server.port}"
        script = f"curl -sS http://{target}/"
        refused = rig.turn(script)
        allowed = rig.exec(script, "--allow", target)
    assert "from the host" not in refused["text"]
    assert f"To let it reach this machine's, pass --allow {target} " in refused["stderr"]
    assert (allowed.stdout, allowed.stderr) == ("from the host", "")
