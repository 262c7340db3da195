"""What to tell the user when the host's dependency folder is of no use in the container."""

import shlex
from pathlib import Path

from ...policy.files.paths import DEPENDENCY_NAMES
from .. import nofollow

_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm install",
    "yarn.lock": "yarn install",
    "package-lock.json": "npm ci",
}


def install_inside(root: Path, path: str) -> str:
    """A sentence with the command that installs the folder at `path`, by the project's own tool."""
    parent, _, name = path.rpartition("/")
    script = _install_script(name, nofollow.names_in(root / parent))
    tool = script.split()[0].replace("python3", "pip")
    if parent:
        script = f"cd {shlex.quote(f'./{parent}')} && {script}"
    command = f"sh -c {shlex.quote(script)}" if "&&" in script else script
    allow = f"acp-sandbox allow --packages {tool}"
    return f"To install it inside: `{allow}`, then `acp-sandbox exec -- {command}`."


def _install_script(name: str, beside: list[str]) -> str:
    if name in DEPENDENCY_NAMES:
        return next((cmd for lock, cmd in _BY_LOCK_FILE.items() if lock in beside), "npm install")
    if name == ".venv" and "uv.lock" in beside:
        return "uv sync --python python3"
    folder = shlex.quote(f"./{name}")
    wanted = "-r requirements.txt" if "requirements.txt" in beside else "-e ."
    return f"python3 -m venv --clear {folder} && {folder}/bin/pip install {wanted}"
