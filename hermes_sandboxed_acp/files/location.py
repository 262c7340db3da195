"""Which folders may be a workspace, and whose files the container writes there.

The agent gets the whole workspace, so the choice of folder is the first rule of G1. Someone who
starts a run in their home folder by mistake must get a refusal, not an agent with their keys.
"""

import os
import pwd
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError
from ..policy.files.names import fold
from ..policy.files.paths import CREDENTIAL_FOLDERS
from ..state import hermes_home, state_home

# These folders of Hermes' home hold credentials, conversations, or code that Hermes loads.
_HERMES_PRIVATE = (
    "sessions",
    "mcp-tokens",
    "pairing",
    "vault",
    "browser-profile",
    "auth",
    "plugins",
    "skills/.hub",
)
_SYSTEM = (
    "/bin",
    "/sbin",
    "/lib",
    "/usr",
    "/usr/bin",
    "/usr/lib",
    "/usr/local",
    "/etc",
    "/dev",
    "/run",
    "/tmp",
    # Reviews are kept under /var/tmp when the state disk is full, and must not be forged.
    "/var",
    "/var/tmp",
)
_CHOOSE = "Change to the project's own folder, or name it with --workspace or `workspace.path`."


class LocationRefused(UsageError):
    """`cause` goes on from "it", as in "is your home folder"."""

    def __init__(self, root: Path, cause: str, remedy: str = _CHOOSE) -> None:
        message = f"{root} cannot be the workspace: it {cause}."
        super().__init__("workspace_refused", message, remedy)
        self.cause = cause


def check_location(folder: Path, sockets: Sequence[Path] = ()) -> Path:
    """The real path of `folder`, unless sharing it would hand over more than a project."""
    root = _real(folder)
    if not os.path.isdir(root):
        raise LocationRefused(root, "is not a folder" if os.path.exists(root) else "does not exist")
    if root == root.parent:
        raise LocationRefused(root, "is the whole file system")
    if root in map(_real, _SYSTEM) or root.parts[1] in ("proc", "sys"):
        raise LocationRefused(root, "is a system folder")
    if _is_in_a_git_directory(root):
        raise LocationRefused(root, "is part of a git directory")
    homes, hermes_homes = _homes(), _hermes_homes()
    _refuse_if_it_holds_too_much(root, homes, hermes_homes, sockets)
    # We make these folders ourselves, for a Hermes conversation that has no project.
    if root.parent != state_home() / "hermes-workspaces":
        _refuse_if_it_is_private(root, homes, hermes_homes)
    return root


def private_folders() -> list[Path]:
    """The real paths of the folders with credentials or private state, of which none is shown."""
    return [_real(path) for path in _private_folders(_homes(), _hermes_homes())]


def owner_of(root: Path) -> tuple[int, int]:
    """The user and group that the container runs as, which are normally the caller's.

    If the caller is root, they are those of the workspace's owner. The container has no
    capabilities, so its root could not write to another user's files.
    """
    if os.geteuid():
        return os.geteuid(), os.getegid()
    found = root.stat()
    return found.st_uid, found.st_gid


def host_umask() -> int:
    """The user's umask, less any bits that would lock the container's user out of their files."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"\nUmask:")[1][:5], 8) & 0o077
    # Elsewhere it can be read only by setting it, so another thread must meet the strictest one.
    os.umask(mask := os.umask(0o077))
    return mask & 0o077


def installations() -> dict[Path, str]:
    """The code that runs on the host the next time the user starts us or Hermes, with its rule.

    It may lie in the workspace, as it does for someone who works on either project.
    """
    from importlib.util import find_spec

    package = Path(__file__).parent.parent
    ours = [package, package.parent / "hermes-plugin"]
    for prefix in {sys.prefix, sys.base_prefix}:
        ours += [Path(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    found = dict.fromkeys(ours, "the sandbox's own installation")
    with suppress(ValueError):  # `find_spec` raises it for a loaded module that has no spec.
        if (spec := find_spec("hermes_cli")) and spec.origin:
            found[Path(spec.origin).parent.parent] = "Hermes' installation"
    for folder in os.get_exec_path():
        launcher = Path(folder, "hermes")
        if os.path.isfile(launcher):
            checkouts = [
                above for above in _real(launcher).parents if os.path.isdir(above / "hermes_cli")
            ]
            found |= dict.fromkeys([launcher.absolute(), *checkouts], "Hermes' installation")
    return found


def _is_in_a_git_directory(folder: Path) -> bool:
    """Its hooks and config would be writable. A checkout that a tool keeps there is fine."""
    for step in (folder, *folder.parents):
        if fold(step.name) == ".git":
            return True
        if os.path.lexists(step / ".git"):
            return False
    return False


def _refuse_if_it_holds_too_much(
    root: Path, homes: list[Path], hermes_homes: set[Path], sockets: Sequence[Path]
) -> None:
    # Each entry is a path that the agent must not get, what it is, and the remedy.
    off_limits = [(home, "your home folder", _CHOOSE) for home in homes]
    for home in hermes_homes:
        off_limits.append((home, "Hermes' home", f"{_CHOOSE} Or move HERMES_HOME out of it."))
    remedy = f"{_CHOOSE} Or move ACP_SANDBOX_HOME out of it."
    off_limits.append((state_home(), "the sandbox's own state", remedy))
    for socket in sockets:
        off_limits.append((_real(socket), "the container engine's socket or key", _CHOOSE))
    for path, what, remedy in off_limits:
        if _same(root, path):
            raise LocationRefused(root, f"is {what}", remedy)
        if any(_same(root, above) for above in path.parents):
            raise LocationRefused(root, f"holds {what} ({path})", remedy)


def _refuse_if_it_is_private(root: Path, homes: list[Path], hermes_homes: set[Path]) -> None:
    for path in _private_folders(homes, hermes_homes):
        if root.is_relative_to(_real(path)):
            raise LocationRefused(
                root, f"is part of {path}, which holds credentials or private state"
            )
    if any(home / "profiles" in (root, root.parent) for home in hermes_homes):
        raise LocationRefused(root, "holds the home of a Hermes profile")


def _private_folders(homes: list[Path], hermes_homes: set[Path]) -> list[Path]:
    private = [state_home()]
    for home in homes:
        private += [home / name for name in (*CREDENTIAL_FOLDERS, ".docker")]
    for home in hermes_homes:
        private += [home / name for name in _HERMES_PRIVATE]
    return private


def _hermes_homes() -> set[Path]:
    """The one in use and the default one. A profile's home lies in `profiles` of a main one."""
    homes = {_real(hermes_home()), _real("~/.hermes")}
    return homes | {home.parent.parent for home in homes if home.parent.name == "profiles"}


def _homes() -> list[Path]:
    """Both $HOME and the account's own home, since they can differ."""
    homes = [_real("~")]
    with suppress(KeyError):
        homes.append(_real(pwd.getpwuid(os.geteuid()).pw_dir))
    return homes


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _same(one: Path, other: Path) -> bool:
    """It compares inodes too, for bind mounts and for file systems that ignore case."""
    try:
        return one == other or one.samefile(other)
    except OSError:
        return False
