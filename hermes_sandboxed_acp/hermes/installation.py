"""Puts the plugin and the skill in a Hermes home, and takes them out again.

The plugin is a copy of `hermes-plugin/`, and the skill teaches Hermes to hand a task to
`acp-sandbox run`. The package itself must already be in Hermes' Python environment.
"""

import importlib.metadata
import importlib.util
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from ..config.loader import BLOCK, VENDOR_BLOCKS
from ..errors import UsageError
from ..state import shipped
from .remedies import OWN_SCRIPT, with_hermes_commands

_PLUGIN = "plugins/sandboxed-acp"
_SKILL = "skills/autonomous-ai-agents/sandboxed-agent"


def _source() -> str | None:
    """What to give pip to install this package again."""
    if (checkout := shipped("pyproject.toml")).exists():
        return str(checkout.parent)
    record = importlib.metadata.distribution("hermes-sandboxed-acp").read_text("direct_url.json")
    if record is None:
        return None
    origin = json.loads(record)
    return (
        f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
        if "vcs_info" in origin
        else str(origin["url"])
    )


def _no_hermes() -> UsageError:
    """The error for the wrong Python environment, with the command that uses the right one."""
    source, hermes = shlex.quote(_source() or "."), shutil.which("hermes")
    folder = Path(hermes).resolve().parent if hermes else None
    if folder and (folder / "python").exists():
        python, command = (shlex.quote(str(folder / name)) for name in ("python", "acp-sandbox"))
        install = f"{python} -m ensurepip && {python} -m pip install {source}"
        remedy = f"Install this package beside it:\n  {install} && {command} install-hermes"
    else:
        remedy = (
            "Activate Hermes' virtual environment, then run:\n"
            f"  pip install {source} && acp-sandbox install-hermes"
        )
    return UsageError(
        "no_hermes", f"Hermes is not installed in the environment of {sys.executable}.", remedy
    )


def _check_hermes() -> None:
    if importlib.util.find_spec("hermes_cli") is None:
        raise _no_hermes()
    try:
        from providers.base import ProviderProfile
    except ImportError:
        ProviderProfile = None
    # Without this hook, Hermes would retry a failed turn and then fall back to another provider.
    if not hasattr(ProviderProfile, "classify_api_error"):
        raise UsageError(
            "old_hermes",
            "This Hermes is too old for sandboxed providers, which need 0.21.5 or later.",
            "Update it, or use its copilot-acp provider:\n"
            f"  HERMES_COPILOT_ACP_COMMAND={shlex.quote(str(OWN_SCRIPT))} "
            "HERMES_COPILOT_ACP_ARGS='serve --hermes --agent junie' "
            "hermes chat --provider copilot-acp",
        )


def _place(source: Path, target: Path, extra_files: dict[str, str]) -> None:
    """Swap a whole copy in. With half a plugin, Hermes would use the vendor's, on the host."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as scratch:
        draft = Path(scratch, "new")
        shutil.copytree(source, draft, ignore=shutil.ignore_patterns("__pycache__", "skill"))
        for name, content in extra_files.items():
            (draft / name).write_text(content, "utf-8")
        if target.exists():
            target.rename(Path(scratch, "old"))
        draft.rename(target)


def install(home: Path) -> list[Path]:
    """Place the plugin and the skill, over any earlier ones, and return their folders."""
    _check_hermes()
    plugin = shipped("hermes-plugin")
    # The skill names no home: Hermes' terminal has HERMES_HOME, and a profile can be cloned.
    skill = with_hermes_commands((plugin / "skill/SKILL.md").read_text("utf-8"))
    # If an update of Hermes removes the package, the plugin names this source in its remedy.
    source_record = json.dumps({"format": 1, "source": _source()})
    _place(plugin, home / _PLUGIN, {"source.json": source_record})
    _place(plugin / "skill", home / _SKILL, {"SKILL.md": skill})
    return [home / _PLUGIN, home / _SKILL]


def remove(home: Path) -> list[Path]:
    present = [folder for folder in (home / _PLUGIN, home / _SKILL) if folder.exists()]
    for folder in present:
        shutil.rmtree(folder)
    return present


def is_set_up(home: Path) -> bool:
    """Whether the Hermes in `home` has our plugin, or one of our blocks in its config."""
    try:
        # It is not parsed, since a mistake in it must not stop a command that does not use it.
        config = (home / "config.yaml").read_text("utf-8", "replace")
    except OSError:
        config = ""
    return os.path.isdir(home / _PLUGIN) or any(name in config for name in (BLOCK, *VENDOR_BLOCKS))
