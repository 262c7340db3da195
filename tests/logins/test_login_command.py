"""`acp-sandbox login` in a real container, with a local OAuth server and a stand-in CLI."""

import os
import re
import signal
import socket
import stat
import termios
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest

from hermes_sandboxed_acp.network.sign_in_parsing import (
    CallbackFinder,
    PlainScreen,
    reply_for_the_browser,
)

URL = rb"(https://login\.test/\S+)\s"


def read_until(descriptor, pattern):
    output = b""
    while not (match := re.search(pattern, output)):
        data = os.read(descriptor, 4096)
        assert data, output
        output += data
    return match


def test_a_browser_sign_in_keeps_only_the_named_file_and_closes_its_port(rig, vendor):
    process = rig.start("login", "vendor")
    shown = read_until(process.stdout.fileno(), URL)
    _, callback = vendor.approve(shown[1].decode())
    with urlopen(Request(callback, headers={"Cookie": "another-local-app=secret"})) as page:
        assert (page.headers["Set-Cookie"], page.headers["Content-Type"]) == (None, "text/plain")
        assert b"Return to the terminal" in page.read()
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert shown.string.startswith(b"Welcome\n") and b"\x1b" not in shown.string + output
    assert b"callback headers" in output and b"Cookie" not in output
    assert vendor.stored() == {".vendor/auth.json": {"refresh_token": vendor.refresh_token}}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (vendor.store, vendor.store.parent)] == [
        0o600,
        0o700,
    ]
    assert rig.leaves_no_container()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(callback).port))

    script = """
    ls ~/.vendor; curl -sf https://tokens.test/; curl -sf https://login.test/ || echo ' refused'
    """
    assert rig.exec(script, "--agent", "vendor").stdout.split() == ["auth.json", "{}", "refused"]
    without_the_agent = rig.exec("ls -A ~")
    assert without_the_agent.returncode == 0 and ".vendor" not in without_the_agent.stdout


def test_a_code_is_typed_on_a_terminal_and_ctrl_c_leaves_a_cli_that_stays_open(rig, vendor):
    vendor.configure("sh -c 'python3 ~/cli.py with_pasted_code; sleep 600'")
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    process = rig.start(
        "login", "vendor", stdin=theirs, stdout=theirs, env={"VENDOR_KEY": "a-key-on-the-host"}
    )
    shown = read_until(ours, URL + rb"\s*Code: ")
    assert b"terminal: True key: None" in shown.string
    code, _ = vendor.approve(shown[1].decode())
    os.write(ours, f"x\x7f{code}\r".encode())
    assert read_until(ours, rb"Ready\.").string.startswith(f"x\b \b{code}\r\n".encode())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0, process.stderr.read()
    assert vendor.stored()[".vendor/auth.json"]["refresh_token"] == vendor.refresh_token
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("command", "flags", "status", "cause"),
    [
        (
            "sh -c 'mkdir ~/.vendor; echo {} >~/.vendor/auth.json; curl -s https://sso.test'",
            [],
            1,
            "--allow sso.test",
        ),
        (
            "sh -c 'mkdir ~/.vendor; ln -s /etc/passwd ~/.vendor/auth.json'",
            [],
            1,
            "wrote none of .vendor/auth.json",
        ),
        ("sleep 600", ["--timeout", "0.2"], 124, "--timeout"),
    ],
)
def test_a_failed_sign_in_says_why_and_keeps_the_earlier_login(
    rig, vendor, command, flags, status, cause
):
    vendor.already_signed_in()
    before = vendor.stored()
    vendor.configure(command)
    done = rig.cli("login", "vendor", *flags)
    assert (done.returncode, vendor.stored()) == (status, before), done.stderr
    assert rig.leaves_no_container()
    assert cause in done.stderr


def test_a_callback_port_that_is_taken_is_an_error(rig, vendor):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        vendor.configure("true", callback_ports=[taken.getsockname()[1]])
        done = rig.cli("login", "vendor")
    assert done.returncode == 3 and "not free" in done.stderr


def test_after_forget_a_turn_fails_at_once_and_names_the_command(rig, vendor):
    vendor.already_signed_in()
    assert rig.cli("login", "vendor", "--forget").returncode == 0
    assert not vendor.store.exists()
    assert "acp-sandbox login vendor" in rig.run("--agent", "vendor", "hello")["error"]["remedy"]


def test_a_profile_without_a_sign_in_says_so(rig):
    done = rig.cli("login", "shell")
    assert done.returncode == 2 and "no way to sign in" in done.stderr


def test_no_escape_code_passes_however_the_output_is_cut():
    output = (
        "\x1b]52;c;AAAA\x1b\\é\x1b[1Cb\x1bP$q\x1b\\\x1bc"
        "\x1b[?1049h\x9b6n\x05\r\n::add-mask::x\x1b]0;"
    ).encode()
    for cut in range(len(output)):
        screen = PlainScreen()
        shown = screen.feed(output[:cut]) + screen.feed(output[cut:]) + screen.flush()
        assert shown == "é b\\x9b6n\\x05\n\\::add-mask::x"


def test_only_a_whole_unprivileged_loopback_callback_is_relayed():
    finder = CallbackFinder()
    assert finder.feed("https://a.test/?redirect_uri=http%3A%2F%2Flocalhost%3A1455") == []
    assert finder.feed("0%2Fdone\n") == [14550]
    others = (
        "?redirect_uri=http://localhost:0080/",
        "?redirect_uri=http://a.test:8080/",
        "http://localhost:2375/",
    )
    assert finder.feed(" ".join(others) + "\n") == []


@pytest.mark.parametrize(
    ("location", "followed"),
    [
        ("/done", True),
        ("http://localhost:1455/done", True),
        ("http://localhost:2375/x", False),
        ("//a.test/", False),
    ],
)
def test_the_browser_is_redirected_only_within_the_callback_port(location, followed):
    reply = reply_for_the_browser(
        f"HTTP/1.1 302 Found\r\nLocation: {location}\r\n\r\n".encode(), 1455
    )
    assert (location.encode() in reply) == followed
