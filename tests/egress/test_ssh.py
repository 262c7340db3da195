"""git over SSH, from a container to a real server."""

import socket
import subprocess

import pytest
from support.rig import eventually
from support.tls import own_address

# The server gets accounts of its own, so that it reads no authorized_keys of the machine's.
SERVE = """
    echo "git:x:0:0::$PWD:/bin/sh" >passwd && mount --bind passwd /etc/passwd &&
    exec dropbear -F -E -s -r host-key -P pid -p "$1:22"
"""
SET_UP = """
    dropbearkey -t ed25519 -f host-key
    mkdir -m 700 .ssh && ssh-keygen -q -t ed25519 -N '' -f deploy-key
    cp deploy-key.pub .ssh/authorized_keys
    git init -q repo && cd repo && echo hello >greeting && git add .
    git -c user.name=a -c user.email=a@a.test commit -qm a
"""


@pytest.fixture
def git_server(rig):
    """Its address, and a key that it accepts."""
    folder, address = rig.folder / "server", own_address()
    folder.mkdir(0o700)
    subprocess.run(["sh", "-ec", SET_UP], cwd=folder, check=True)
    server = subprocess.Popen(["unshare", "--mount", "sh", "-c", SERVE, "sh", address], cwd=folder)

    def listens():
        with socket.socket() as client:
            return client.connect_ex((address, 22)) == 0

    try:
        eventually(listens)
        yield address, (folder / "deploy-key").read_text()
    finally:
        server.kill()
        server.wait()


def test_git_clones_from_an_allowed_host_and_a_refusal_names_the_port(rig, git_server):
    address, key = git_server
    (rig.home / ".ssh").mkdir()
    (rig.home / ".ssh/id_ed25519").write_text("the user's own")
    rig.configure(
        network={
            "allow": ["git.test:22", "web.test"],
            "hosts": dict.fromkeys(("git.test", "web.test", "other.test"), address),
        },
        home_files={".ssh/deploy": key, ".ssh/config": "Host *.test\nIdentityFile ~/.ssh/deploy"},
    )
    script = """
        cd /tmp; ls ~/.ssh; echo "agent=$SSH_AUTH_SOCK"
        git clone -q git@git.test:repo && cat repo/greeting
        for host in web.test other.test; do git ls-remote git@$host:repo || echo refused; done
        ssh-keygen -q -t ed25519 -N '' -f other
        echo "git.test $(cat other.pub)" >~/.ssh/known_hosts
        ssh git@git.test true || echo changed-key
    """

    done = rig.exec(script, env={"SSH_AUTH_SOCK": str(rig.folder / "agent")})

    expected = ["config", "deploy", "agent=", "hello", "refused", "refused", "changed-key"]
    assert done.stdout.split() == expected, done.stderr
    assert "Host key verification failed" in done.stderr
    assert "--allow web.test:22" in done.stderr and "--allow other.test:22" in done.stderr
    assert ":443" not in done.stderr
