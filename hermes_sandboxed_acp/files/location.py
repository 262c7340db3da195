"""Which folders may be a workspace, and whose files the container writes there."""

import os
import pwd
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError
from ..policy.files.paths import CREDENTIAL_FOLDERS
from ..state import hermes_home, state_home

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
)
_CHOOSE = "Change to the project's own folder, or name it with --workspace or `workspace.path`."


def check_location(folder: Path, sockets: Sequence[Path] = ()) -> Path:
    """The real path of `folder`, unless sharing it would hand over more than a project."""
    root = _real(folder)
    if not os.path.isdir(root):
        raise _refused(root, "is not a folder" if os.path.exists(root) else "does not exist")
    if root == root.parent:
        raise _refused(root, "is the whole file system")
    if root in map(_real, _SYSTEM) or root.parts[1] in ("proc", "sys"):
        raise _refused(root, "is a system folder")
    homes, hermes_homes = _homes(), {_real(hermes_home()), _real("~/.hermes")}
    hermes_homes |= {home.parent.parent for home in hermes_homes if home.parent.name == "profiles"}
    precious = [
        *((home, "your home folder", _CHOOSE) for home in homes),
        *(
            (home, "Hermes' home", f"{_CHOOSE} Or move HERMES_HOME out of it.")
            for home in hermes_homes
        ),
        (state_home(), "the sandbox's own state", f"{_CHOOSE} Or move ACP_SANDBOX_HOME out of it."),
        *((_real(socket), "the container engine's socket or key", _CHOOSE) for socket in sockets),
    ]
    for path, what, remedy in precious:
        if any(_same(root, above) for above in (path, *path.parents)):
            raise _refused(
                root, f"is {what}" if _same(root, path) else f"holds {what} ({path})", remedy
            )
    if (
        root.parent == state_home() / "hermes-workspaces"
    ):  # ours to hand out, where Hermes has no project
        return root
    private = [
        state_home(),
        *(home / name for home in homes for name in (*CREDENTIAL_FOLDERS, ".docker")),
        *(home / name for home in hermes_homes for name in _HERMES_PRIVATE),
    ]
    for path in private:
        if root.is_relative_to(_real(path)):
            raise _refused(root, f"is part of {path}, which holds credentials or private state")
    if any(home / "profiles" in (root, root.parent) for home in hermes_homes):
        raise _refused(root, "holds the home of a Hermes profile")
    return root


def owner_of(root: Path) -> tuple[int, int]:
    """The caller; for root, whoever owns the workspace, since root without capabilities could not write there."""
    if os.geteuid():
        return os.geteuid(), os.getegid()
    found = root.stat()
    return found.st_uid, found.st_gid


def installations() -> dict[Path, str]:
    """Code that runs on the host with the user's rights the next time they start us or Hermes."""
    from importlib.util import find_spec

    package = Path(__file__).parent.parent
    ours = [package, package.parent / "hermes-plugin"]
    for prefix in {sys.prefix, sys.base_prefix}:
        ours += [Path(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    found = dict.fromkeys(ours, "the sandbox's own installation")
    with suppress(ValueError):  # a module without a spec
        if (spec := find_spec("hermes_cli")) and spec.origin:
            found[Path(spec.origin).parent.parent] = "Hermes' installation"
    for folder in os.get_exec_path():
        if os.path.isfile(launcher := Path(folder, "hermes")):
            checkouts = [
                above for above in _real(launcher).parents if os.path.isdir(above / "hermes_cli")
            ]
            found |= dict.fromkeys([launcher.absolute(), *checkouts], "Hermes' installation")
    return found


def _homes() -> list[Path]:
    homes = [_real("~")]
    with suppress(KeyError):
        homes.append(_real(pwd.getpwuid(os.geteuid()).pw_dir))
    return homes


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _same(one: Path, other: Path) -> bool:
    """By inode too, for bind mounts and file systems that ignore case."""
    try:
        return one == other or one.samefile(other)
    except OSError:
        return False


def _refused(root: Path, cause: str, remedy: str = _CHOOSE) -> UsageError:
    return UsageError("workspace_refused", f"{root} cannot be the workspace: it {cause}.", remedy)
