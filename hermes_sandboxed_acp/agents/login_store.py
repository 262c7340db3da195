"""An agent's login files on the host: one private JSON file for each agent, changed under a lock.

The file holds {"format": 1, "files": {PATH_IN_HOME: BASE64}}. The paths are only keys in it, so no
name that comes from a container ever becomes a path on the host. The files have the real tokens in
either mode. `"unseen": true` says that no container has ever been given those.
"""

import asyncio
import base64
import contextlib
import fcntl
import json
from collections.abc import AsyncIterator, Iterator, Mapping

from ..config.login import login_path
from ..errors import UsageError
from ..state import state_folder, write_atomically
from . import login_news

FORMAT = 1
MAX_LOGIN_BYTES = 1 << 20

_LOCK_RETRY_SECONDS = 0.05


class LoginStore:
    """One agent's stored login. Several processes may use it at once."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.path = login_path(agent)

    def read(self) -> dict[str, bytes]:
        """The files by their paths in HOME, or none if the user has not signed in."""
        # No lock is needed, because the file is only ever replaced whole.
        remedy = f"Sign in again: acp-sandbox login {self._agent}"
        try:
            document = json.loads(self.path.read_bytes())
            if document["format"] == FORMAT:
                return {
                    name: base64.b64decode(content) for name, content in document["files"].items()
                }
            cause, remedy = "another version of acp-sandbox wrote it", f"Upgrade. Or: {remedy}"
        except FileNotFoundError:
            return {}
        except OSError as error:
            cause = str(error.strerror)
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = "it is damaged"
        raise UsageError("bad_login", f"Cannot read the login in {self.path}: {cause}.", remedy)

    def is_unseen(self) -> bool:
        """Whether the tokens have been kept from every container since the sign-in."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return json.loads(self.path.read_bytes()).get("unseen") is True
        return False

    def note_seen(self) -> None:
        """Call it before a container is given the files as they are."""
        if self.is_unseen():
            with self._locked():
                if files := self.read():
                    self._write(files, unseen=False)

    def save(self, files: Mapping[str, bytes], *, unseen: bool = False) -> None:
        """Store a new sign-in in place of any earlier one."""
        with self._locked():
            self._write(files, unseen=unseen)

    def replace_file(self, name: str, old: bytes, new: bytes) -> bool:
        """Replace one file, and return whether that was done.

        It is done only if `old` is still what is stored, because a sandbox with a stale copy must
        not undo a newer refresh, or bring back a login that the user has deleted.
        """
        with self._locked():
            files = self.read()
            new_size = sum(map(len, files.values())) - len(old) + len(new)
            if files.get(name) != old or new_size > MAX_LOGIN_BYTES:
                return False
            self._write(files | {name: new}, unseen=self.is_unseen())
            return True

    def forget(self) -> bool:
        """Delete the login, and return whether there was one."""
        with self._locked():
            existed = self.path.exists()
            self.path.unlink(missing_ok=True)
            return existed

    @contextlib.asynccontextmanager
    async def refreshing(self) -> AsyncIterator[None]:
        """Hold it from the reading of a refresh token until the storing of the next one."""
        with open(state_folder("logins") / f".{self.path.stem}.refresh", "wb") as lock:
            while True:  # A thread that waited for the lock could not be cancelled.
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
            yield

    def _write(self, files: Mapping[str, bytes], *, unseen: bool) -> None:
        encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
        document = {"format": FORMAT, "files": encoded, **({"unseen": True} if unseen else {})}
        write_atomically(self.path, json.dumps(document).encode())
        login_news.announce()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(state_folder("logins") / ".lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
