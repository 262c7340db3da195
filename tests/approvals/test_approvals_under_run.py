"""The real command, container and bundled shell agent. Only Jev is a stand-in."""

import json
import os
import pty
import select
import subprocess

import pytest
from support.jev import KEY, answers
from support.rig import IMAGE


@pytest.fixture
def terminal():
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


def read_until(screen, wanted):
    shown = b""
    while wanted not in shown:
        assert select.select([screen], [], [], 90)[0], shown
        shown += os.read(screen, 4096)
    return shown


def start(rig, prompt, **streams):
    return rig.start(
        "run",
        "--json",
        "--agent",
        "shell",
        "--image",
        IMAGE,
        "--permission",
        "ask",
        prompt,
        **streams,
    )


def rules(process):
    result = json.loads(process.communicate(timeout=120)[0])
    assert process.returncode == 0, result
    return [denial["rule"] for denial in result["denials"]]


@pytest.mark.parametrize(
    ("typed", "denied"), [(b"y\n", []), (b"\n", ["ask: refused"])], ids=["yes", "no"]
)
def test_the_answer_at_the_terminal_reaches_the_agent(rig, terminal, typed, denied):
    screen, device = terminal
    os.write(screen, b"y\n")  # typed before the question, so it must not count
    process = start(rig, "touch ran # \x1b]0;title\x07", stdin=device, stderr=device)
    shown = read_until(screen, b"[y/N]")
    assert b"  | touch ran # \\x1b]0;title\\x07" in shown and b"\x1b]" not in shown
    os.write(screen, typed)
    assert rules(process) == denied
    assert (rig.workspace / "ran").exists() == (not denied)


def test_a_piped_prompt_still_gets_its_question_and_silence_denies(rig, terminal):
    screen, device = terminal
    rig.configure(approvals={"timeout": 0.3})
    with subprocess.Popen(["echo", "touch ran"], stdout=subprocess.PIPE) as echo:
        process = start(rig, "-", stdin=echo.stdout, stderr=device)
    read_until(screen, b"(no answer)")
    assert rules(process) == ["ask: no answer in 0.3 s"]
    assert not (rig.workspace / "ran").exists()


def test_without_a_terminal_ask_denies_and_says_so(rig):
    result = rig.turn("touch ran", "--permission", "ask", "--strict", input="y\n")
    assert [denial["rule"] for denial in result["denials"]] == ["ask: nobody is there to answer"]
    assert result["status"] == 4 and not (rig.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("script", "denied", "reviewed"),
    [
        ("touch ran", [], False),
        ("touch ran && rm a", ["approvals.deny: rm"], False),
        ("env > ran", [], True),
        ("touch ran; reboot", ["reviewer: model_denied"], True),
    ],
)
def test_smart_decides_by_rules_and_then_by_jev(rig, jev, script, denied, reviewed):
    jev.decide = lambda state: answers("DENY" if "reboot" in state["command"] else "APPROVE")
    reviewer = {"provider": "typesafe-jev", "base_url": jev.url, "policy": "No reboots."}
    rig.configure(
        permission="smart", approvals={"allow": "touch *", "deny": ["rm"]}, reviewer=reviewer
    )
    result = rig.turn(script, env=jev.env)
    assert result["status"] == 0, result
    assert [denial["rule"] for denial in result["denials"]] == denied
    assert [request["state"] for request in jev.requests] == reviewed * [
        {"command": script, "operator_policy": "No reboots."}
    ]
    ran = rig.workspace / "ran"
    assert ran.exists() == (not denied)
    if script.startswith("env"):
        assert "HOME=" in ran.read_text() and KEY not in ran.read_text()


def test_a_mistaken_rule_or_address_names_its_key(rig):
    rig.configure(approvals={"deny": ["curl * | sh"]})
    assert "approvals.deny" in rig.turn("true")["error"]["message"]
    rig.configure(reviewer={"base_url": "http://jev.example/v1"})
    assert "reviewer.base_url" in rig.turn("true")["error"]["message"]
