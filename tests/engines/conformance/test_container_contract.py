"""What every engine owes the sandbox, checked below the supervisor."""

import asyncio
import hashlib
import os
import random

import pytest
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.config.schema import Limits
from hermes_sandboxed_acp.engines.base import Mount, Scratch, Sharing, Volume
from hermes_sandboxed_acp.errors import StartError


def test_the_container_is_hardened_and_still_a_place_to_work(target):
    script = """
        echo pid=$$ user=$(whoami) home=$(getent passwd $(id -u) >/dev/null && echo $HOME)
        echo caps=$(awk '/^Cap(Eff|Bnd)/ {print $2}' /proc/self/status)
        printf 'no new privileges: '
        python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'
        echo root=$(awk '$2 == "/" {print $4}' /proc/mounts | tail -1 | cut -d, -f1)
        echo $(grep -E '^(nameserver|search)' /etc/resolv.conf)
        python3 -c 'import socket; print("localhost", socket.gethostbyname("localhost"))'
        cp /bin/echo /home/sandbox/ && /home/sandbox/echo executable
        head -c 9000000 /dev/zero 2>/dev/null >/home/sandbox/big || echo sized
        touch '/a place/file' && test -O '/a place' && test -O /home/sandbox && echo owned
        touch /sealed/file 2>/dev/null || echo sealed
        python3 -c 'import socket as s; l = s.create_server(("", 443)); \
            s.create_connection((s.gethostname(), 443), 9)'
        echo "a low port by the host's name: $?"
        echo '$(HOME)'
    """
    mounts = [
        Scratch("/home/sandbox", 8 << 20),
        Volume("/a place"),
        Scratch("/sealed", 0, read_only=True),
    ]
    user = "nobody" if target.remote and target.name != "kubernetes" else "sandbox"
    assert target.output(script, mounts=mounts).splitlines() == [
        f"pid=1 user={user} home=/home/sandbox",
        "caps=0000000000000000 0000000000000000",
        "no new privileges: 1",
        "root=ro",
        "nameserver 127.0.0.1",
        "localhost 127.0.0.1",
        "executable",
        "sized",
        "owned",
        "sealed",
        "a low port by the host's name: 0",
        "$(HOME)",
    ]


def test_every_byte_passes_both_ways(target):
    sent = b"\x10\x11" + random.Random(0).randbytes(
        8 << 20
    )  # begins with the keys that detach a terminal

    async def echo(engine):
        container = await engine.start(target.spec("sh", "-c", "head -c 2; echo; cat"))
        container.write(sent[:2])
        received = bytearray()

        async def send():
            for at in range(2, len(sent), 1 << 16):
                while at - len(received) > 1 << 16:
                    await asyncio.sleep(0.001)
                container.write(sent[at : at + (1 << 16)])
                await container.drain()

        async with asyncio.timeout(120):
            while len(received) < 3:
                received += await container.read() or pytest.fail("the stream ended")
            del received[2]
            sender = asyncio.create_task(send())
            while len(received) < len(sent):
                received += await container.read() or pytest.fail("the stream ended")
            await sender
        await container.remove()
        return received

    assert hashlib.sha256(target.call(echo)).digest() == hashlib.sha256(sent).digest()


def test_a_command_ends_when_its_input_is_closed(target):
    async def hang_up(engine):
        container = await engine.start(target.spec("sh", "-c", "echo ready; cat"))
        assert await container.read() == b"ready\n"
        assert await asyncio.to_thread(target.running)
        container.hang_up()
        await asyncio.to_thread(eventually, lambda: not target.running())
        await container.remove()

    target.call(hang_up)


def test_a_folder_is_mounted_only_where_it_is_the_users_own(target, rig):
    rig.write({"marker": "mine", "secrets/key": "hidden"})
    rig.workspace.chmod(0o777)
    folder = str(rig.workspace)
    mounts = [Mount(rig.workspace, folder, False), Scratch(f"{folder}/secrets", 0, read_only=True)]
    spec = target.spec(
        "sh", "-c", f"cd {folder}; cat marker secrets/key 2>&-; touch made", mounts=mounts
    )

    async def mount(engine):
        assert (await engine.sharing(IMAGE, rig.workspace) is Sharing.SHARED) == target.mounts
        assert sorted(os.listdir(rig.workspace)) == ["marker", "secrets"]
        return await target.output_of(engine, spec)

    if target.remote:
        with pytest.raises(StartError, match="cannot see"):
            target.call(mount)
    else:
        assert target.call(mount) == "mine"
        assert (rig.workspace / "made").stat().st_uid == spec.owner[0]


def test_a_limit_that_the_user_set_is_enforced_or_refused(target):
    limited = {"limits": Limits(pids=100), "required_limits": frozenset({"pids"})}
    fork = (
        "import os, time\n"
        "for n in range(150): os.fork() or (time.sleep(60), os._exit(0))\n"
        "print('unlimited')"
    )

    async def warnings(engine):
        container = await engine.start(target.spec("cat"))
        await container.remove()
        return list(container.warnings)

    if dropped := target.call(warnings):
        assert "does not enforce limits.memory, limits.cpus, limits.pids" in dropped[0]
        assert target.rootless
        with pytest.raises(StartError, match=r"cannot enforce limits\.pids"):
            target.output("true", **limited)
    else:
        stopped = target.output(f'python3 -c "{fork}"; kill -9 -1', **limited)
        assert "unlimited\n" not in stopped
        # Linux fails the fork. Under gVisor the limit ends the whole container without a word.
        assert "BlockingIOError" in stopped or target.name == "gvisor"
        assert "unlimited" in target.output(f'python3 -c "{fork}"; kill -9 -1')
    assert target.leaves_no_container()


def test_a_missing_image_is_named_and_leaves_nothing(target):
    with pytest.raises(StartError, match=r"absent\.test/image:1") as failure:
        target.output("true", image="absent.test/image:1")
    assert failure.value.code == (
        "image_pull_failed" if target.name == "kubernetes" else "image_missing"
    )
    assert target.leaves_no_container()


def test_a_cancelled_start_leaves_nothing(target):
    async def cancel(engine):
        await engine.containers()
        for delay in (0, 0.005, 0.03, 0.1):
            starting = asyncio.create_task(engine.start(target.spec("sleep", "600")))
            await asyncio.sleep(delay)
            if not starting.cancel():
                await starting.result().remove()
            await asyncio.wait([starting])

    target.call(cancel)
    assert target.leaves_no_container()


@pytest.mark.parametrize("name", ["a,rw,source=x", "a:rw", 'a:,"=', "é $(HOME) b"])
def test_punctuation_in_a_path_is_only_a_name_or_is_refused(target, rig, name):
    rig.write({f"{name}/file": "seen"})
    folder = rig.workspace / name
    mounts = [Volume(str(folder))] if target.remote else [Mount(folder, str(folder), True)]
    script = f"cd '{folder}' && {'printf seen' if target.remote else 'cat file; touch x 2>&-'}"
    try:
        assert target.output(script, mounts=mounts) == "seen"
    except StartError as error:
        assert (target.name[:6], error.code, "," in name) == ("podman", "mount_refused", True)
    assert os.listdir(folder) == ["file"]
