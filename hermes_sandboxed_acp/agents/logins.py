"""Keeps a sandbox's login files and the host's store in step, for a login that is not brokered.

A refresh token often works only once, so a refresh in one sandbox must reach the others while they
run. Whenever either side says that a file was written, we exchange one line with a helper inside
(`guest/logins.py`): we send the files that are newer in the store, and it sends those that changed
in the container.

The agent can kill or replace that helper, so its answer is untrusted. It can change only the files
that the store has already, within a size limit, and only into something that looks like a refresh.
"""

import asyncio
import base64
import contextlib
import hashlib
import json
from collections.abc import Callable

from ..channel.guest_code import guest_source
from ..channel.home import is_below
from ..channel.host import Channel
from ..channel.streams import Process
from ..config.schema import ProfileSettings
from ..errors import SandboxError, StartError
from ..policy.bounded_json import parse_json
from ..policy.secrets.login_files import is_refresh, secrets_in
from ..report.reporter import Reporter
from . import login_news
from .login_store import MAX_LOGIN_BYTES, LoginStore

_PAUSE_SECONDS = 0.1  # An agent that writes all the time must not keep the host busy.
_ANSWER_SECONDS = 30
_LAST_ANSWER_SECONDS = 5
_MAX_REDACTED_TOKENS = 500


async def _read_line(helper: Process) -> bytes:
    """Read the helper's answer. Raise ValueError if it is too long or is cut short."""
    line = bytearray()
    while not line.endswith(b"\n"):
        if len(line) > 2 * MAX_LOGIN_BYTES:
            raise ValueError("the answer is too long")
        data = await helper.stdio.read()
        if not data:
            raise ValueError("the helper has ended")
        line += data
    return bytes(line)


class Logins:
    """One sandbox's logins. `attach` and `detach` are called for each of its containers."""

    def __init__(self, profile: ProfileSettings, reporter: Reporter) -> None:
        self._login_paths = profile.login.files if profile.agent else ()
        self._agent, self._is_brokered = profile.agent, profile.login.is_brokered
        self._reporter = reporter
        self._store = LoginStore(profile.agent or "")
        # For each file, what the container last held, and the stored version that it came from.
        self._inside: dict[str, bytes] = {}
        self._origin: dict[str, bytes] = {}
        # The tokens that the redactor has been given.
        self._tokens: set[str] = set()
        self._channel: Channel | None = None
        self._helper: Process | None = None
        self._following: asyncio.Task[None] | None = None
        self._exchanging = asyncio.Lock()

    def present(self) -> bool:
        """Whether the user has signed this agent in."""
        return bool(self._stored())

    async def attach(self, channel: Channel) -> None:
        """Put the login files into a new container, and start to follow their changes."""
        self._inside, self._origin, self._helper = {}, {}, None
        self._channel = channel
        if not self._is_brokered and self.present():
            self._store.note_seen()
            # The second round replaces a file that the profile had already put there.
            if not (await self._exchange(channel) and await self._exchange(channel)):
                raise channel.failure or StartError(
                    "login_not_placed",
                    f"The login files of {self._agent} could not be put in the container's HOME.",
                    "Check that `login.files` names files, "
                    "and that `home_files` puts nothing in their way.",
                )
            self._following = asyncio.create_task(self._follow(channel))

    async def sync(self) -> None:
        """Return once both sides are up to date, and the redactor knows every token in the files.

        Call it before showing the agent's output, which may hold a token that was refreshed a
        moment ago. Without a login this returns at once.
        """
        if self._following and self._channel and not self._channel.failure:
            # Cancelled halfway, an exchange would leave its answer for the next one to read.
            await asyncio.shield(self._exchange(self._channel))

    async def detach(self, channel: Channel | None) -> None:
        """Stop following. Given a live channel, first save any last refresh."""
        following, self._following = self._following, None
        if not following:
            return
        try:
            async with asyncio.timeout(_LAST_ANSWER_SECONDS):
                # The first attempt may only find that the helper was killed with the agent.
                if channel and not await self._exchange(channel):
                    await self._exchange(channel)
        except TimeoutError:
            pass
        finally:
            following.cancel()
            self._drop_helper()
            await asyncio.gather(following, return_exceptions=True)

    def _stored(self) -> dict[str, bytes]:
        """The stored files that the profile still names."""
        paths = self._login_paths
        files = self._store.read() if paths else {}
        return {name: content for name, content in files.items() if is_below(name, paths)}

    async def _follow(self, channel: Channel) -> None:
        due = asyncio.Event()
        watching = asyncio.create_task(self._watch_inside(channel, due.set))
        try:
            with login_news.listening(due.set):
                while not channel.failure:
                    await due.wait()
                    due.clear()
                    await self._exchange(channel)
                    await asyncio.sleep(_PAUSE_SECONDS)
        finally:
            watching.cancel()

    async def _watch_inside(self, channel: Channel, on_write: Callable[[], None]) -> None:
        """If the agent kills the watcher, its refresh is still saved at its next output."""
        with contextlib.suppress(SandboxError, OSError):
            watcher = await channel.script(guest_source("watch_logins.py"))
            with contextlib.closing(watcher):
                await watcher.stdio.write(json.dumps(list(self._origin)).encode() + b"\n")
                while await watcher.stdio.read():
                    on_write()

    async def _exchange(self, channel: Channel) -> bool:
        """Bring both sides up to date once. Return False if that failed."""
        async with self._exchanging:
            try:
                stored = self._stored()
                newer = {
                    name: content
                    for name, content in stored.items()
                    if content != self._origin.get(name)
                }
                changed = await self._ask(channel, list(stored), newer)
                if changed is None:
                    return False
                # The helper does not overwrite a file that has changed inside.
                for name in newer.keys() - changed.keys():
                    self._inside[name] = self._origin[name] = newer[name]
                    self._add_tokens(newer[name])
                for name, content in changed.items():
                    await self._save(name, content)
                return True
            except (SandboxError, OSError) as error:
                message = f"A refreshed login of {self._agent} cannot be saved. {error}"
                self._reporter.tell(message, topic="logins")
                return False

    async def _save(self, name: str, content: bytes) -> None:
        """Store a file that changed inside, unless another sandbox has refreshed it first."""
        origin = self._origin.get(name)
        if origin and is_refresh(origin, content):
            self._add_tokens(content)
            if await asyncio.to_thread(self._store.replace_file, name, origin, content):
                self._origin[name] = content
        self._inside[name] = content

    async def _ask(
        self, channel: Channel, names: list[str], put: dict[str, bytes]
    ) -> dict[str, bytes] | None:
        """Send `put`, and return the files that changed inside. None if there was no answer."""
        request = {
            "seen": {
                name: hashlib.sha256(self._inside.get(name, b"")).hexdigest() for name in names
            },
            "put": {name: base64.b64encode(content).decode() for name, content in put.items()},
            "limit": MAX_LOGIN_BYTES,
        }
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                self._helper = self._helper or await channel.script(guest_source("logins.py"))
                await self._helper.stdio.write(json.dumps(request).encode() + b"\n")
                changed = parse_json(await _read_line(self._helper))
            return {name: base64.b64decode(changed[name]) for name in names if name in changed}
        except (SandboxError, OSError, ValueError, TypeError):
            self._drop_helper()
            return None

    def _drop_helper(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = None

    def _add_tokens(self, content: bytes) -> None:
        """Have the file's tokens masked. Each one slows all masking, so their number is bounded."""
        for token in secrets_in(content):
            if len(self._tokens) < _MAX_REDACTED_TOKENS:
                self._tokens.add(token)
                self._reporter.redactor.add(token)
            elif token not in self._tokens:
                self._reporter.tell(
                    f"{self._agent} has stored over {_MAX_REDACTED_TOKENS} login tokens in this "
                    "run. Later ones are not masked in its output until you start it again."
                )
