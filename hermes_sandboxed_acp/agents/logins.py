"""Keeps a sandbox's login files and the host's store in step.

A refresh token often works once, so a refresh in one sandbox must reach the others while they run.
"""

import asyncio
import base64
import hashlib
import json

from ..channel.guest_code import guest_source
from ..channel.home import is_below
from ..channel.host import Channel
from ..channel.streams import Process
from ..config.schema import Settings
from ..errors import SandboxError, StartError
from ..policy.bounded_json import parse_json
from ..policy.secrets.login_files import is_refresh, secrets_in
from ..report.reporter import Reporter
from .login_store import MAX_LOGIN_BYTES, LoginStore

_PAUSE_SECONDS = 0.2
_ANSWER_SECONDS = 30
_LAST_ANSWER_SECONDS = 5
_MAX_REDACTED_TOKENS = 500


class Logins:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._named = settings.profile.login.files if settings.profile.agent else ()
        self._agent, self._reporter = settings.profile.agent, reporter
        self._store = LoginStore(settings.profile.agent or "")
        self._inside: dict[str, bytes] = {}  # what the container last held
        self._origin: dict[str, bytes] = {}  # the stored version that it descends from
        self._tokens: set[str] = set()
        self._channel: Channel | None = None
        self._helper: Process | None = None
        self._following: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    def present(self) -> bool:
        return bool(self._stored())

    async def attach(self, channel: Channel) -> None:
        self._inside, self._origin, self._helper = {}, {}, None
        self._channel = channel
        if self.present():
            # The second round replaces a file that the profile had already put there.
            if not (await self._exchange(channel) and await self._exchange(channel)):
                raise channel.failure or StartError(
                    "login_not_placed",
                    f"The login files of {self._agent} could not be put in the container's HOME.",
                    "Check that `login.files` names files, and that `home_files` puts nothing in their way.",
                )
            self._following = asyncio.create_task(self._follow(channel))

    async def sync(self) -> None:
        """Return once the redactor knows every token that is in the login files now.

        The caller is about to show the agent's output, which may hold a token that was refreshed a
        moment ago. Without a login this returns at once.
        """
        if self._following and self._channel and not self._channel.failure:
            # Cancelled halfway, an exchange would leave its answer for the next one to read.
            await asyncio.shield(self._exchange(self._channel))

    async def detach(self, channel: Channel | None) -> None:
        """Saves a last refresh, if the container is still there."""
        if not (following := self._following):
            return
        self._following = None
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
        files = self._store.read() if self._named else {}
        return {name: content for name, content in files.items() if is_below(name, self._named)}

    async def _follow(self, channel: Channel) -> None:
        while not channel.failure:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._exchange(channel)

    async def _exchange(self, channel: Channel) -> bool:
        async with self._turn:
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
                for name in newer.keys() - changed.keys():
                    self._inside[name] = self._origin[name] = newer[name]
                    self._redact(newer[name])
                for name, content in changed.items():
                    await self._save(name, content)
                return True
            except (SandboxError, OSError) as error:
                self._reporter.tell(f"A refreshed login of {self._agent} cannot be saved. {error}")
                return False

    async def _save(self, name: str, content: bytes) -> None:
        origin = self._origin.get(name)
        if origin and is_refresh(origin, content):
            self._redact(content)
            if await asyncio.to_thread(self._store.replace_file, name, origin, content):
                self._origin[name] = content
        self._inside[name] = content

    async def _ask(
        self, channel: Channel, names: list[str], put: dict[str, bytes]
    ) -> dict[str, bytes] | None:
        """The files that changed inside. None if the helper, which the agent can kill or replace, did not say."""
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
                line = bytearray()
                while not line.endswith(b"\n"):
                    if len(line) > 2 * MAX_LOGIN_BYTES or not (
                        data := await self._helper.stdio.read()
                    ):
                        raise ValueError
                    line += data
            changed = parse_json(bytes(line))
            return {name: base64.b64decode(changed[name]) for name in names if name in changed}
        except (SandboxError, OSError, ValueError, TypeError):
            self._drop_helper()
            return None

    def _drop_helper(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = None

    def _redact(self, content: bytes) -> None:
        for token in secrets_in(content):
            if len(self._tokens) < _MAX_REDACTED_TOKENS:
                self._tokens.add(token)
                self._reporter.redactor.add(token)
            elif token not in self._tokens:
                self._reporter.tell(
                    f"{self._agent} has stored over {_MAX_REDACTED_TOKENS} login tokens in this "
                    "run. Later ones are not masked in its output until you start it again."
                )
