"""An agent's login files on the host: one private file, changed under a lock."""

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
    def __init__(self, agent: str) -> None:
        self._agent = agent
        self.path = state_home() / "logins" / f"{quote(agent, safe='')}.json"

    def read(self) -> dict[str, bytes]:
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
        with self._locked():
            self._write(files)

    def replace_file(self, name: str, old: bytes, new: bytes) -> bool:
        """Only if `old` is still what is stored: a sandbox with a stale copy must not undo a newer refresh."""
        with self._locked():
            files = self.read()
            if (
                files.get(name) != old
                or sum(map(len, files.values())) - len(old) + len(new) > MAX_LOGIN_BYTES
            ):
                return False
            self._write(files | {name: new})
            return True

    def forget(self) -> bool:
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
