"""Keeps what a Node agent compiles at each start, for an image that the user brought.

The images that we build have that code in them. For any other it is made once, beside the first
run, in a container of its own that has no workspace, no key, no login and no network. Later
containers get it read-only. So no agent that has seen a workspace can put code into another's (G4).

    compiled/KEY.json   the image's id, and the folder of its code if there is any
    compiled/NAME/      Node's compile cache, which the host only measures and removes
"""

import asyncio
import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from ..channel.guest_code import guest_source
from ..channel.host import HOME, Channel, Setup, expand_home
from ..channel.streams import Tail
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..engines.base import Engine, Mount, Scratch
from ..errors import SandboxError
from ..files import nofollow, private_tidying
from ..files.dependencies.store import give_to
from ..files.workspace import Layout
from ..report.waits import waiting
from ..state import state_folder, state_home, write_atomically
from .spec import container_spec

FORMAT = 1
FOLDER = "compiled"

_TARGET = "/.acp-sandbox/compiled"
_MAX_BYTES = 256 << 20
_MAX_AGE_SECONDS = 30 * 24 * 3600
_START_SECONDS, _EXIT_SECONDS = 20, 1
_SECONDS_AFTER_THE_RUN = 5
_INITIALIZE = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}\n'
# Node saves its cache as it exits, and not every agent exits at the end of its input.
_SAVER = b'setInterval(() => require("node:module").flushCompileCache?.(), 200).unref();\n'


class CompiledCode:
    """`lay_out` and `env` are for each container, and `note_started` for each agent's process."""

    def __init__(self, settings: Settings, engine: Engine, run_id: str) -> None:
        self._settings, self._engine, self._run_id = settings, engine, run_id
        self._record: Path | None = None
        self._stored: dict[str, object] = {}
        self._owner, self._image_id = (0, 0), ""
        self._filling: asyncio.Task[None] | None = None

    def lay_out(self, owner: tuple[int, int]) -> list[Mount]:
        profile, given = self._settings.profile, self._settings.environment
        if not (profile.image and profile.command and self._engine.shares_state):
            return []
        recipe = (profile.image, profile.command, profile.args, given.env, given.home_files, owner)
        key = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16]
        self._record, self._owner, self._stored = state_home() / FOLDER / f"{key}.json", owner, {}
        with contextlib.suppress(OSError, ValueError, KeyError):
            stored = json.loads(self._record.read_bytes())
            folder = self._record.with_name(stored["folder"] or ".absent")
            if stored["format"] == FORMAT and (folder.is_dir() or not stored["folder"]):
                self._stored = stored
                return [Mount(folder, _TARGET, read_only=True)] if stored["folder"] else []
        return []

    def env(self, image_id: str) -> dict[str, str]:
        """A tag may name another image by now, whose agent must not run the old one's code."""
        self._image_id = image_id
        is_usable = self._stored.get("image") == image_id and self._stored["folder"]
        return {"NODE_COMPILE_CACHE": _TARGET} if is_usable else {}

    def note_started(self, channel: Channel) -> None:
        """Call it after the handshake, when the cores are free because the model has the turn."""
        if self._record and self._stored.get("image") != self._image_id and not self._filling:
            self._filling = asyncio.create_task(self._fill(self._record, channel))

    async def close(self) -> None:
        if self._filling:
            with waiting("Compiling the agent for later runs"):
                await asyncio.wait([self._filling], timeout=_SECONDS_AFTER_THE_RUN)
                self._filling.cancel()
                await asyncio.wait([self._filling])

    async def _fill(self, record: Path, channel: Channel) -> None:
        """It is only a saving, so a failure is left for the next run to try again."""
        image_id, folder = self._image_id, record.with_name(secrets.token_hex(8))
        with contextlib.suppress(OSError, SandboxError):
            # The container's answer decides no more than whether this is worth a try.
            is_node = await channel.call(guest_source("runs_node.py"), None) is True
            state_folder(FOLDER)
            await asyncio.to_thread(_remove_old, record)
            size = 0
            if is_node:
                folder.mkdir(mode=0o700)
                give_to(folder, self._owner)
                await self._start_the_agent_alone(image_id, folder)
                size = await asyncio.to_thread(private_tidying.size_of, folder)
            is_kept = 0 < size <= _MAX_BYTES and bool(nofollow.names_in(folder))
            stored = {"format": FORMAT, "image": image_id, "folder": folder.name if is_kept else ""}
            write_atomically(record, json.dumps(stored).encode())
            if not is_kept:
                await asyncio.to_thread(nofollow.remove_tree, folder)

    async def _start_the_agent_alone(self, image_id: str, folder: Path) -> None:
        from .environment import home_files

        settings = self._settings
        room = [Scratch(path, settings.container.limits.memory // 8) for path in (HOME, "/tmp")]
        layout = Layout([*room, Mount(folder, _TARGET, read_only=False)], self._owner)
        spec = container_spec(settings, self._run_id, image_id, None, layout)
        files = home_files(settings.environment) | {"saver.cjs": _SAVER}
        env = settings.environment.env | {"NODE_COMPILE_CACHE": _TARGET}
        env["NODE_OPTIONS"] = f"{env.get('NODE_OPTIONS', '')} --require {HOME}/saver.cjs"
        async with contextlib.AsyncExitStack() as teardown:
            container = await self._engine.start(spec)
            teardown.push_async_callback(container.remove)
            channel = Channel(container, _hang_up, lambda _: None)
            teardown.push_async_callback(channel.close)
            await channel.open(Setup(home_files=files, loopback_only=True))
            await _greet(channel, [*settings.profile.command, *settings.profile.args], env)


async def _greet(channel: Channel, argv: Sequence[str], env: dict[str, str]) -> None:
    """An agent has loaded most of its code by the time that it answers."""
    env = {name: expand_home(value) for name, value in env.items()}
    process = await channel.spawn(list(map(expand_home, argv)), env=env, cwd=HOME)
    draining = asyncio.create_task(Tail(0).follow(process.stderr))
    with contextlib.suppress(TimeoutError, ConnectionError):
        await process.stdio.write(_INITIALIZE)
        await asyncio.wait_for(process.stdio.read(), _START_SECONDS)
        process.stdio.write_eof()
        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
    draining.cancel()


async def _hang_up(stream: Duplex, target: str) -> None:
    """The channel closes each connection once this has returned."""


def _remove_old(record: Path) -> None:
    """What was made long ago goes, and is made again if it is still wanted."""
    for path in record.parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.lstat().st_ctime > _MAX_AGE_SECONDS:
                nofollow.remove_tree(path)
