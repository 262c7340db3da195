"""Real git, in a real container, against git's own HTTP server behind rules."""

import json
import os
import subprocess

from support.tls import Server, own_address

# These are the rules of docs/network-rules.md.
READ = {"host": "git.test", "methods": ["GET", "HEAD"]}
FETCH = {"host": "git.test", "methods": ["POST"], "paths": ["/**/git-upload-pack"]}
PUSH = {"host": "git.test", "methods": ["POST"], "paths": ["/team/open.git/git-receive-pack"]}
AUTHOR = "-c user.name=a -c user.email=a@a.test"


def git(*args):
    return subprocess.run(["git", *args], check=True, capture_output=True, text=True).stdout


def http_backend(root):
    def respond(exchange):
        path, _, query = exchange.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": exchange.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "anyone",
            "REQUEST_METHOD": exchange.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": exchange.headers.get("Content-Type", ""),
        }
        body = exchange.recorded.content
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        exchange.reply(body, int(headers.pop("Status", "200")[:3]), headers)

    return respond


def test_a_clone_works_and_a_push_is_refused_with_the_rule(rig, ca, keep):
    root, source = rig.folder / "served", rig.folder / "source"
    git("init", "-q", source)
    git("-C", source, *AUTHOR.split(), "commit", "--allow-empty", "-m", "first")
    for name in ("closed", "open"):
        git("clone", "--bare", source, root / f"team/{name}.git")
    tls = ca.server_context("git.test", "reads.test")
    server = keep(Server(http_backend(root), tls=tls, address=own_address(), port=443))
    rig.configure(
        network={
            "allow": ["git.test", "reads.test"],
            "hosts": dict.fromkeys(["git.test", "reads.test"], server.address),
            "ca_bundle": str(ca.path),
            "rules": [READ, FETCH, PUSH, READ | {"host": "reads.test"}],
        }
    )

    result = rig.turn(f"""
        cd /tmp; exec 2>/dev/null
        git clone -q https://git.test/team/closed.git a && cd a && git log --format=%s
        git {AUTHOR} commit -q --allow-empty -m second
        git push -q origin HEAD:refs/heads/new || echo refused
        git -c http.proxy= push -q origin HEAD:refs/heads/direct || echo refused
        git -c http.proxy= push -q https://git.test/team/open.git HEAD:refs/heads/new && echo pushed
        git clone -q https://reads.test/team/closed.git ../b || echo refused
    """)

    assert result["text"].split() == ["first", "refused", "refused", "pushed", "refused"], result
    branches = [git("-C", root / f"team/{name}.git", "branch") for name in ("closed", "open")]
    assert [len(listed.splitlines()) for listed in branches] == [1, 2]
    push, get_only = result["denials"]
    assert push["rule"] == "nothing in network.rules permits POST /team/closed.git/git-receive-pack"
    # A rule of GET alone stops a clone too, and the refusal says what to add.
    assert json.dumps(["/team/closed.git/git-upload-pack"]) in get_only["remedy"]
    assert "git-receive-pack" in result["stderr"]
