"""How long a sandbox takes to start, alone and fifty at once."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import fresh_rig, under_srt
from harness import Row, at_most, medians, show
from support.rig import IMAGE, engine, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.editor.proxy import EditorProxy

AT_ONCE = 50
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
TRIVIAL_AGENT = [
    *("python3", "-I", "-S", "-u", "-c"),
    "import json, sys\n"
    "result = {'protocolVersion': 1}\n"
    "for line in sys.stdin: print(json.dumps({'id': json.loads(line)['id'], 'result': result}))",
]


def _bare_launch(api, workspace: Path) -> str:
    hardening = api.create_host_config(
        network_mode="none",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        read_only=True,
        tmpfs={"/tmp": ""},
        binds=[f"{workspace}:{workspace}"],
        mem_limit="4g",
        pids_limit=1024,
        log_config={"type": "none"},
        init=True,
    )
    container = api.create_container(
        IMAGE, TRIVIAL_AGENT, stdin_open=True, user="1000", host_config=hardening
    )["Id"]
    with api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1}) as stream:
        api.start(container)
        stream._sock.sendall(b'{"id": 1}\n')
        assert stream.read(100)
    return container


def _bare(workspace: Path, count: int) -> float:
    clients = [engine().api for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        began = time.perf_counter()
        containers = list(pool.map(lambda api: _bare_launch(api, workspace), clients))
        taken = time.perf_counter() - began
        list(
            pool.map(
                lambda api, container: api.remove_container(container, force=True),
                clients,
                containers,
            )
        )
    return taken


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


async def _ours(workspace: Path, count: int, growth: list[int]) -> float:
    settings = load(
        flags={"image": IMAGE, "command": TRIVIAL_AGENT, "workspace.path": str(workspace)}
    )
    answers: asyncio.Queue = asyncio.Queue()
    before, began = _resident_bytes(), time.perf_counter()
    relays = [
        EditorProxy(settings, workspace, answers.put, lambda _: None, lambda start: start())
        for _ in range(count)
    ]
    for relay in relays:
        await relay.receive(INITIALIZE)
    for _ in relays:
        assert "result" in (answer := await answers.get()), answer
    taken = time.perf_counter() - began
    growth.append(_resident_bytes() - before)
    await asyncio.gather(*(relay.close() for relay in relays))
    return taken


def _gone_after_sigkill(rig) -> float:
    owner = rig.start(
        "exec", "--image", IMAGE, "--", "sh", "-c", "trap '' TERM HUP; echo up; sleep 300"
    )
    owner.stdout.readline()
    began = time.perf_counter()
    owner.kill()
    eventually(lambda: not rig.containers())
    return time.perf_counter() - began


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        folder, growth = rig.workspace, []
        one = medians(
            lambda: asyncio.run(_ours(folder, 1, [])), lambda: _bare(folder, 1), rounds=15
        )
        yield at_most(
            "Start to `initialize`, trivial agent, in process, against a bare SDK launch",
            *one,
            1.25,
        )

        whole = medians(
            lambda: rig.cli("exec", "--image", IMAGE, "--", "true").check_returncode(),
            lambda: under_srt(rig, "true"),
            rounds=15,
        )
        yield at_most("`acp-sandbox exec -- true`, whole process, against `srt`", *whole, 1.2)

        (gone,) = medians(lambda: _gone_after_sigkill(rig), rounds=5)
        yield Row(
            "From SIGKILL of the owner until its container is gone",
            show(gone),
            "",
            "",
            "under 5 s",
            gone < 5,
        )

        many = medians(
            lambda: asyncio.run(_ours(folder, AT_ONCE, growth)),
            lambda: _bare(folder, AT_ONCE),
            rounds=3,
            warm_up=0,
        )
        yield at_most(f"{AT_ONCE} sandboxes at once, against bare SDK launches", *many, 1.5)
        each = max(growth) / AT_ONCE / 1e6
        yield Row(
            "The owner's memory for each of them",
            f"{each:.2f} MB",
            "",
            "",
            "under 15 MB",
            each < 15,
        )
