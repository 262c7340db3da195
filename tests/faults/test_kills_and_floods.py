"""How each fault is named, and what floods and a full disk cost. The engine is real."""

import asyncio
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support import puppet
from support.faults import pid_of
from support.puppet import Editor, play, reported
from support.rig import IMAGE, engine, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

STALL = "open('stalled', 'a').write('x'); threading.Event().wait()"


def stalled_run(rig, **keys):
    """A run whose agent ignores the end of its input, and has stopped in the turn."""
    puppet.install(rig, env={"PUPPET_END": "threading.Event().wait()"}, **keys)
    owner = rig.start("run", "--json", STALL)
    eventually((rig.workspace / "stalled").exists, 90)
    return owner


def next_turn_works(rig):
    puppet.install(rig)
    assert play(rig, "say('next')")["text"] == "next"
    assert rig.leaves_no_container()


def test_a_frozen_owner_loses_its_container_and_says_so_when_it_wakes(rig):
    owner = stalled_run(rig, limits={"lease": 4})
    owner.send_signal(signal.SIGSTOP)
    assert rig.leaves_no_container()
    owner.send_signal(signal.SIGCONT)
    assert json.loads(owner.communicate(timeout=60)[0])["error"]["code"] == "container_gone"


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [
        ("puppet.py", signal.SIGKILL, "agent_exited"),
        ("import os", signal.SIGKILL, "container_gone"),
        ("import os", signal.SIGSTOP, "container_frozen"),
    ],
    ids=["agent killed", "supervisor killed", "supervisor frozen"],
)
def test_a_fault_in_the_turn_is_named_and_the_prompt_is_not_sent_again(rig, victim, number, code):
    owner = stalled_run(rig, limits={"lease": 3})
    os.kill(pid_of(rig, victim), number)
    result = json.loads(owner.communicate(timeout=90)[0])
    assert (owner.returncode, result["error"]["code"]) == (1, code)
    assert (rig.workspace / "stalled").read_text() == "x" and result["changes"][0][
        "path"
    ] == "stalled"
    next_turn_works(rig)


def test_a_supervisor_killed_in_the_handshake_is_replaced(rig):
    puppet.install(rig, env={"PUPPET_START": f"if not os.path.exists('stalled'): {STALL}"})
    owner = rig.start("run", "say('second try')")
    eventually((rig.workspace / "stalled").exists, 90)
    os.kill(pid_of(rig, "import os"), signal.SIGKILL)
    assert owner.communicate(timeout=90)[0] == b"second try\n"


def test_the_agent_cannot_stop_kill_or_read_the_supervisor(rig):
    script = """
    import signal
    for number in (signal.SIGSTOP, signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        os.kill(1, number)
    def opens(path):
        try: return bool(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError: return False
    names = ("fd/0", "mem", "environ")
    report([opens(f"/proc/{pid}/{name}") for pid in (1, os.getpid()) for name in names])
    """
    assert reported(play(rig, script)) == [False] * 3 + [True] * 3


def test_floods_cost_the_host_little_and_the_turn_ends(rig):
    script = """
    import socket, subprocess
    for _ in range(200): os.write(2, b"x" * (1 << 20))
    raw((b"banner " * 100 + b"\\n") * 100000)
    update = {"sessionId": "other", "update": {"sessionUpdate": "plan"}}
    for _ in range(5000): send(method="session/update", params=update)
    sockets = [socket.create_connection(("127.0.0.1", 13128)) for _ in range(600)]
    for each in sockets: each.send(b"x" * 8000)
    sleepers = []
    try:
        while True: sleepers.append(subprocess.Popen(["sleep", "300"]))
    except OSError:
        report(len(sleepers))
    """
    puppet.install(rig, limits={"pids": 40})
    client = Editor(rig, "--workspace", rig.workspace)
    assert 20 < int(client.prompt(client.open(), script)[0]) < 40
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.process.pid}/status").read_text())[
        1
    ]
    assert int(peak_kib) < 120_000  # it sent 280 MB
    assert client.leave() == 0
    assert rig.leaves_no_container()


def test_an_agent_that_stops_reading_holds_up_no_other_sandbox_and_can_be_cancelled(rig):
    puppet.install(rig)

    async def main():
        deaf, other = (Conversation(load(), rig.workspace) for _ in range(2))
        first, second = await deaf.new_session(), await other.new_session()
        os.kill(await asyncio.to_thread(frozen_agent, deaf), signal.SIGSTOP)
        stuck = asyncio.create_task(deaf.prompt(first, "#" * (12 << 20)))
        assert (await other.prompt(second, "say('fine')")).text == "fine"
        assert not stuck.done()
        while not stuck.done():
            await deaf.cancel()
            await asyncio.sleep(0.1)
        assert stuck.result().stop_reason == "cancelled" and not await deaf.usable(first)
        assert (await deaf.prompt(await deaf.new_session(), "say('back')")).text == "back"
        await asyncio.gather(deaf.close(), other.close())

    def frozen_agent(conversation):
        (container,) = [
            c
            for c in rig.containers()
            if c["Labels"]["acp-sandbox"] == conversation.reporter.run_id
        ]
        return next(
            int(row[1])
            for row in engine().api.top(container["Id"])["Processes"]
            if "puppet" in row[-1]
        )

    asyncio.run(main())
    assert rig.leaves_no_container()


def test_turns_and_restarts_leak_no_descriptor_task_or_thread(rig):
    puppet.install(rig)

    async def footprint_after(starts):
        for _ in range(starts):
            conversation = Conversation(load(), rig.workspace)
            session = await conversation.new_session()
            for _ in range(20):
                await conversation.prompt(session, "say('x')")
            await conversation.close()
        await asyncio.sleep(0.5)
        own_threads = [
            thread for thread in threading.enumerate() if not thread.name.startswith("asyncio")
        ]
        return len(os.listdir("/proc/self/fd")), len(asyncio.all_tasks()), len(own_threads)

    async def main():
        before, after = await footprint_after(1), await footprint_after(3)
        assert all(later <= earlier for earlier, later in zip(before, after, strict=True)), (
            before,
            after,
        )

    asyncio.run(main())


def test_a_full_state_disk_is_a_message_and_the_next_turn_works(rig):
    rig.write({"a.txt": "whole", ".env": "A=canary"})
    rig.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", rig.state], check=True)
    try:
        client = Editor(rig, "--agent", "shell", "--image", IMAGE, "--permission", "allow")
        session = client.open()
        subprocess.run(
            f"cat /dev/zero > '{rig.state}/filler'", shell=True, stderr=subprocess.DEVNULL
        )
        assert client.prompt(session, "cat a.txt #" + "x" * 9000)[0] == "whole"
        assert client.leave() == 0
        subprocess.run(
            f"cat /dev/zero >> '{rig.state}/filler'", shell=True, stderr=subprocess.DEVNULL
        )
        result = rig.turn("cat .env a.txt")
        assert "Traceback" not in result["stderr"] and "canary" not in result["text"]
        assert result["text"] == "whole" or "No space left" in result["error"]["message"]
        (rig.state / "filler").unlink()
        assert rig.turn("cat a.txt")["text"] == "whole"
    finally:
        subprocess.run(["umount", "--lazy", rig.state], check=True)
    assert rig.leaves_no_container()


def test_when_a_command_returns_nothing_of_the_agents_runs_and_the_removal_follows(rig):
    script = "setsid sh -c 'echo; exec >&- 2>&-; sleep 300; :' stray$((1 + 1)) & read end"
    owner = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", script)
    owner.stdout.readline()
    stray = pid_of(rig, "stray2")

    owner.communicate(b"\n")

    assert not os.path.exists(f"/proc/{stray}") and rig.leaves_no_container()
