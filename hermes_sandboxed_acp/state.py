"""Where our own files live."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent

# One Hermes gateway serves several homes, so inside Hermes each request names its own.
bound_hermes_home: ContextVar[Path | None] = ContextVar("hermes_home", default=None)


def state_home() -> Path:
    return (
        Path(os.environ.get("ACP_SANDBOX_HOME") or platformdirs.user_state_dir("acp-sandbox"))
        .expanduser()
        .resolve()
    )


def state_folder(*parts: str) -> Path:
    """A folder of our state, created if need be and private to the user at every level."""
    folder = state_home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def folder_key(folder: Path) -> str:
    """A file name that stands for one workspace."""
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def hermes_home() -> Path:
    return (
        bound_hermes_home.get() or Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    )


def shipped(name: str) -> Path:
    """A top-level file or folder of the project, which a wheel carries inside the package."""
    in_wheel = _PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent) / name


def write_atomically(path: Path, content: bytes | Iterable[bytes], mode: int = 0o600) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.writelines([content] if isinstance(content, bytes) else content)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
