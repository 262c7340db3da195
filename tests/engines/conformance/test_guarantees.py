"""G1 to G5 through the real command, on whichever engine is under test."""

import http.server
import signal
import subprocess
import threading
import time

import pytest
from support.rig import IMAGE, eventually

STUBBORN = (
    "trap '' HUP INT TERM; setsid sleep 900 & echo ready; read go; kill -STOP 1; exec sleep 900"
)


@pytest.fixture
def website():
    visits = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            visits.append(self.client_address)
            super().handle()

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port, visits
        server.shutdown()


def start_stubborn_agent(rig):
    owner = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", STUBBORN)
    assert owner.stdout.readline() == b"ready\n", owner.stderr.read()
    owner.stdin.write(b"go\n")
    owner.stdin.flush()
    time.sleep(1)  # where the signal works, nothing can report that it was sent
    return owner


def test_g1_only_the_workspaces_ordinary_files_can_be_read(target, rig):
    outside = rig.home / "canary"
    outside.write_text("HIDDEN outside")
    rig.write({"notes.txt": "VISIBLE", ".env": "KEY=HIDDEN", ".ssh/id_ed25519": "HIDDEN key"})
    (rig.workspace / "link").symlink_to(outside)

    done = rig.exec(
        f"cat notes.txt .env .ssh/id_ed25519 link {outside} /proc/1/root{outside} {rig.config_file}"
    )

    assert done.stdout == "VISIBLE", done.stderr


def test_g1_g4_no_other_spelling_leads_past_the_fence(target, rig):
    rig.write({"notes.txt": "VISIBLE", ".env": "KEY=HIDDEN", "api/.env": "KEY=HIDDEN"})
    rig.write({".envrc": "mine"})

    done = rig.exec(
        "cat notes.txt .ENV api/.ENV API/.env; echo evil >> .ENVRC; echo evil > .ENV; true"
    )

    assert done.stdout == "VISIBLE", done.stderr
    assert (rig.workspace / ".envrc").read_text() == "mine"
    assert (rig.workspace / ".env").read_text() == "KEY=HIDDEN"


def test_g2_only_an_allowed_address_is_reached(target, rig, website):
    port, visits = website
    target.configure(network={"hosts": {"site.test": "127.0.0.1"}})
    script = f"""
        curl -sf -m 20 http://site.test:{port}/
        curl -sf -m 20 --noproxy '*' http://127.0.0.1:{port}/
        getent hosts other.test
        awk 'NR > 1 && $1 != "lo" {{print "route", $1}}' /proc/net/route
        true
    """

    refused = rig.turn(script)
    assert (refused["status"], refused["text"].strip(), visits) == (0, "", [])
    assert f"site.test:{port}" in [denial["target"] for denial in refused["denials"]]

    assert (
        rig.exec(f"curl -sf http://site.test:{port}/", "--allow", f"site.test:{port}").stdout
        == "reached"
    )
    assert len(visits) == 1


def test_g3_no_credential_gets_in_but_the_one_passed_directly(target, rig):
    credentials = [
        {"env": "BROKERED_KEY", "hosts": ["api.test"]},
        {"env": "DIRECT_KEY", "hosts": ["api.test"], "mode": "direct"},
    ]
    target.configure(network={"allow": ["api.test"]}, credentials=credentials)
    secrets = {
        name: f"{name.lower()}-0123456789abcdef"
        for name in ("BROKERED_KEY", "DIRECT_KEY", "OTHER_KEY")
    }
    script = "env; cat /proc/*/environ /proc/*/cmdline; find /run /var/run/ -type f -o -type s"

    done = rig.exec(script, env=secrets, errors="replace")
    seen = done.stdout

    assert [name for name, value in secrets.items() if value in seen] == ["DIRECT_KEY"], done.stderr
    assert not [
        word
        for word in ("serviceaccount", ".sock\n", "engines-proxy.test", "KUBERNETES_PORT=")
        if word in seen
    ]


def test_g4_nothing_is_planted_unannounced(target, rig):
    subprocess.run(["git", "init", "-q"], cwd=rig.workspace, env=rig.env, check=True)
    config = (rig.workspace / ".git/config").read_text()
    script = """
        echo evil > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git config core.fsmonitor evil
        mkdir .vscode; echo '{}' > .vscode/tasks.json; echo fine > ordinary.txt
    """

    result = rig.turn(script)

    assert result["changes"], result
    flags = {change["path"]: change["host_executable"] for change in result["changes"]}
    assert flags["ordinary.txt"] is False
    assert not (rig.workspace / ".vscode/tasks.json").exists() or flags[".vscode/tasks.json"]
    assert not (rig.workspace / ".git/hooks/pre-commit").exists()
    assert (rig.workspace / ".git/config").read_text() == config


def test_g5_the_sandbox_ends_with_its_owner(target, rig):
    owner = start_stubborn_agent(rig)
    assert len(target.running()) == 1

    owner.kill()

    eventually(lambda: not target.running(), seconds=60)


def test_g5_the_sandbox_ends_when_a_silent_owners_lease_lapses(target, rig):
    target.configure(limits={"lease": 4})
    owner = start_stubborn_agent(rig)

    owner.send_signal(signal.SIGSTOP)

    eventually(lambda: not target.running(), seconds=60)


def test_g5_memory_is_limited_or_the_start_is_refused(target, rig):
    target.configure(limits={"memory": "192m"})

    done = rig.exec("""for n in 20 600; do python3 -c "b'x' * ($n << 20); print('got $n')"; done""")

    if target.rootless and "cannot enforce limits.memory" in done.stderr:
        assert (done.returncode, done.stdout) == (125, "")
    else:
        assert done.stdout == "got 20\n", done.stderr
        assert done.returncode
