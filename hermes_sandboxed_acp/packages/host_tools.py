"""The one place where the user's package managers are started: away from the workspace.

The agent writes the workspace. A tool that ran there would take the agent's `.npmrc` for the
user's, and PATH may lead to its `.venv/bin/pip`. So a tool runs in an empty folder, and without
any program, variable or settings file that leads into the workspace (G4).
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UsageError
from ..files.enclosing import leads_into, repositories_above

_SECONDS = 60
_PATH_IN_A_VALUE = re.compile(r"""(?<![\w/.-])/[^\s:;,="']+""")
# The question must download nothing, and the answer must be plain lines.
_QUIET = {
    "COREPACK_ENABLE_NETWORK": "0",
    "COREPACK_ENABLE_PROJECT_SPEC": "0",
    "GOTOOLCHAIN": "local",
    "RUSTUP_AUTO_INSTALL": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "YARN_IGNORE_PATH": "1",
    "NO_COLOR": "1",
    "COLUMNS": "2000",
}


class ToolMissing(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(
            "tool_missing",
            f"There is no {name} on PATH outside the workspace, to ask which index you use.",
            "Install it on this machine, or allow the index's host with `acp-sandbox allow HOST`.",
        )


class HostTools:
    """Runs tools in `folder`, which is empty and ours. `root` is the workspace's real path."""

    def __init__(self, root: Path, folder: Path, environ: Mapping[str, str]) -> None:
        self.root, self.folder = root, folder
        # With `--repo`, an agent that starts here can write the whole repository.
        self._roots = [root, *repositories_above(root)]
        # The user's variables, as far as they do not lead into the workspace.
        self.environ = {name: text for name, text in environ.items() if not self._names_it(text)}
        self.environ["PATH"] = os.pathsep.join(
            entry
            for entry in os.get_exec_path(environ)
            if os.path.isabs(entry) and not self._in_workspace(entry)
        )
        self.home = Path(self.environ.get("HOME") or Path.home())
        self.config_home = Path(self.environ.get("XDG_CONFIG_HOME") or self.home / ".config")
        # After `pip install -e .`, Python would import these two from the workspace as it starts.
        for name in ("sitecustomize.py", "usercustomize.py"):
            (folder / name).touch()

    def find(self, *names: str) -> str:
        """The path of the first of these programs that there is. Raises ToolMissing."""
        for name in names:
            for entry in os.get_exec_path(self.environ):
                program = shutil.which(name, path=entry)
                if program and not self._is_the_agents(program):
                    return program
        raise ToolMissing(names[0])

    def settings_files(self, *files: str | Path | None) -> list[str]:
        """Those of these files that exist. Raises UsageError if the agent could write one."""
        paths = [str(self.folder / file) for file in files if file]
        for path in paths:
            if self._in_workspace(path):
                raise UsageError(
                    "untrusted_config",
                    f"{path} leads into the workspace, where an agent could choose the index.",
                    "Keep that file outside, or allow the host with `acp-sandbox allow HOST`.",
                )
        return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]

    def run(self, program: str, *arguments: str, may_fail: bool = False) -> str:
        """What the program prints; with `may_fail`, its errors too. Raises UsageError."""
        command = [program, *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=self.environ | _QUIET | {"PYTHONPATH": str(self.folder)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise unanswered(command, f"it took more than {_SECONDS} s") from None
        except OSError as error:
            raise unanswered(command, str(error.strerror)) from None
        if done.returncode and not may_fail:
            raise unanswered(command, f"it ended with status {done.returncode}")
        return (done.stdout + done.stderr * may_fail).decode(errors="replace")

    def _in_workspace(self, path: str) -> bool:
        """Whether the path, or any symlink on the way to it, lies where the agent writes."""
        return leads_into(Path(path), self._roots)

    def _names_it(self, text: str) -> bool:
        # The first test finds a workspace whose own path has a space in it.
        spelt_out = any(
            re.search(rf"{re.escape(str(root))}(?![\w.-])", text) for root in self._roots
        )
        return spelt_out or any(map(self._in_workspace, _PATH_IN_A_VALUE.findall(text)))

    def _is_the_agents(self, program: str) -> bool:
        """Whether the program, or the interpreter on its first line, is in the workspace."""
        if self._in_workspace(program):
            return True
        with open(program, "rb") as file:
            line = file.readline(4096)
        return line.startswith(b"#!") and self._names_it(os.fsdecode(line[2:]))


def unanswered(command: Sequence[str], cause: str) -> UsageError:
    """The tool's own words are left out, because they may quote a token."""
    return UsageError(
        "tool_failed",
        f"`{' '.join(command)}` did not say which index you use: {cause}.",
        "Run it yourself, outside the project, to see why.",
    )
