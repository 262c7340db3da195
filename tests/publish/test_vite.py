"""Vite's real dev server, on its own template. The test speaks to it as a browser does."""

import json
import re
import urllib.request

from support.projects import PROJECTS, Index, on_host
from support.published import connect, read_host_ports
from support.rig import IMAGE

# The agent's part: it starts the server, and edits a file when the test says so.
SCRIPT = """npx vite </dev/null &
read _; echo 'p { color: teal }' >>src/style.css
read _; echo '<!-- edited -->' >>index.html
read _"""


def messages(port, token):
    """What Vite sends over the WebSocket that its script in the page opens."""
    with connect(port) as client, client.makefile("rb") as received:
        client.sendall(
            f"GET /?token={token} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            f"Origin: http://127.0.0.1:{port}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n"
            "Sec-WebSocket-Protocol: vite-hmr\r\n\r\n".encode()
        )
        assert received.readline().startswith(b"HTTP/1.1 101 ")
        while received.readline().strip():
            pass
        while True:
            _, length = received.read(2)
            if length == 126:
                length = int.from_bytes(received.read(2))
            yield json.loads(received.read(length))


def test_vites_page_is_served_and_reloads_when_the_agent_edits(rig):
    PROJECTS["vite"].write(rig.workspace)
    with Index() as index:
        on_host("npm install", rig.workspace, rig.home, index)
    flags = ("--image", IMAGE, "--publish", "0:5173")
    running = rig.start("exec", *flags, "--", "sh", "-c", SCRIPT, text=True)
    port = read_host_ports(running.stderr, 1)[5173]
    assert any("Local" in line for line in running.stdout), running.stderr.read()

    def get(path):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
            return response.read().decode()

    def let_the_agent_go_on():
        print(file=running.stdin, flush=True)

    assert "/@vite/client" in get("/") and "setupCounter" in get("/src/main.ts")
    assert "teal" not in get("/src/style.css")
    sent = messages(port, re.search(r'wsToken = "(.+?)"', get("/@vite/client"))[1])
    assert next(sent)["type"] == "connected"

    let_the_agent_go_on()
    update = next(message for message in sent if message["type"] == "update")
    assert update["updates"][0]["path"] == "/src/style.css" and "teal" in get("/src/style.css")
    let_the_agent_go_on()
    assert any(message["type"] == "full-reload" for message in sent)
    sent.close()
    let_the_agent_go_on()
    assert running.wait(120) == 0
