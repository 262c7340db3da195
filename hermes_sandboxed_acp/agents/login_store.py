"""An agent's login files on the host: one private JSON file for each agent, changed under a lock.

The file holds {"format": 1, "files": {PATH_IN_HOME: BASE64}}. The paths are only keys in it, so no
name that comes from a container ever becomes a path on the host.
"""

import base64
import contextlib
import fcntl
import json
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from ..errors import UsageError
from ..state import state_folder, state_home, write_atomically

FORMAT = 1
MAX_LOGIN_BYTES = 1 << 20


class LoginStore:
    """One agent's stored login. Several processes may use it at once."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.path = state_home() / "logins" / f"{quote(agent, safe='')}.json"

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

    def save(self, files: Mapping[str, bytes]) -> None:
        """Store a new sign-in in place of any earlier one."""
        with self._locked():
            self._write(files)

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
            self._write(files | {name: new})
            return True

    def forget(self) -> bool:
        """Delete the login, and return whether there was one."""
        with self._locked():
            existed = self.path.exists()
            self.path.unlink(missing_ok=True)
            return existed

    def _write(self, files: Mapping[str, bytes]) -> None:
        encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
        write_atomically(self.path, json.dumps({"format": FORMAT, "files": encoded}).encode())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(state_folder("logins") / ".lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
