"""What a sandbox costs on one engine. `scripts/engines/run NAME... -- --measure` runs it."""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker

from hermes_sandboxed_acp.channel.host import HOME, Channel, Setup, bootstrap_command
from hermes_sandboxed_acp.config.kubernetes import Kubernetes
from hermes_sandboxed_acp.config.schema import ContainerSettings, Limits
from hermes_sandboxed_acp.engines.base import ContainerSpec, Scratch
from hermes_sandboxed_acp.engines.choice import open_engine

IMAGE, NAME = "acp-sandbox-test:base", sys.argv[1]
SETTINGS = ContainerSettings(
    engine=next((kind for kind in ("podman", "kubernetes") if NAME.startswith(kind)), "docker"),
    runtime="runsc" if NAME == "gvisor" else None,
    kubernetes=Kubernetes(cpu_request=0.05, memory_request=64 << 20),
)
SPEC = ContainerSpec(
    "measure",
    IMAGE,
    bootstrap_command(),
    (1001, 1001),
    HOME,
    Limits(),
    mounts=[Scratch(HOME, 1 << 20)],
    start_timeout=300,
)
CROWD = 50 if NAME in ("docker", "podman") else 10
FLOOD = 200 << 20


@contextlib.asynccontextmanager
async def sandbox():
    """With an engine of its own each time, as a new process would have."""
    engine = open_engine(SETTINGS)
    container = await engine.start(SPEC)
    channel = Channel(container, None, None)
    try:
        await channel.open(Setup())
        yield channel
    finally:
        await channel.close()
        await container.remove()
        await engine.close()


def launch_bare():
    """The least that the SDK needs to hear from Python in a container without a network."""
    client = docker.from_env()
    container = client.containers.create(
        IMAGE, ["python3", "-ISuc", "print(); input()"], stdin_open=True, network_mode="none"
    )
    stream = container.attach_socket(params={"stdin": 1, "stdout": 1, "stream": 1})
    container.start()
    stream.read(1)
    return container, stream


async def start_ours(stack):
    await stack.enter_async_context(sandbox())


async def start_bare(stack):
    container, stream = await asyncio.to_thread(launch_bare)
    stack.push_async_callback(asyncio.to_thread, container.remove, force=True)
    stack.callback(stream.close)


def free_megabytes():
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) / 1024


async def timed(start, count):
    """Seconds until `count` are ready, and the megabytes that each took from the whole machine."""
    async with contextlib.AsyncExitStack() as stack:
        began, free = time.perf_counter(), free_megabytes()
        await asyncio.gather(*(start(stack) for _ in range(count)))
        return time.perf_counter() - began, (free - free_megabytes()) / count


async def throughput():
    async with sandbox() as channel:
        process, began = (
            await channel.spawn(["head", "-c", str(FLOOD), "/dev/zero"]),
            time.perf_counter(),
        )
        while await process.stdio.read():
            pass
        return FLOOD / (time.perf_counter() - began) / 1e6


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CROWD))
    starts = {"ours": start_ours} | ({"bare SDK": start_bare} if NAME == "docker" else {})
    rounds = [[(await timed(start, 1))[0] for start in starts.values()] for _ in range(9)]
    for (name, start), alone in zip(starts.items(), zip(*rounds, strict=True), strict=True):
        seconds, megabytes = await timed(start, CROWD)
        print(
            f"{name}: {statistics.median(alone):.2f} s; "
            f"{CROWD} at once in {seconds:.1f} s, {megabytes:.0f} MB each"
        )
    print(f"output: {await throughput():.0f} MB/s; load average {os.getloadavg()[0]:.1f}")


with tempfile.TemporaryDirectory() as state:
    os.environ["ACP_SANDBOX_HOME"] = state
    asyncio.run(main())
