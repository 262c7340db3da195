"""What to tell the user when the package is missing, or cannot work in this Hermes."""

import importlib.util
import json
import shlex
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent

WINDOWS = (
    "Native Windows is not supported. Use WSL: run `wsl --install`, and install Hermes, "
    "acp-sandbox and Docker inside it."
)
TOO_OLD = (
    "This Hermes is too old for sandboxed providers, which need 0.21.5 or later. Update it, or use "
    "its copilot-acp provider:\n  HERMES_COPILOT_ACP_COMMAND={command} "
    "HERMES_COPILOT_ACP_ARGS='serve --hermes --agent junie' hermes chat --provider copilot-acp"
)


def too_old():
    command = shutil.which("acp-sandbox") or Path(sys.executable).with_name("acp-sandbox")
    return TOO_OLD.format(command=shlex.quote(str(command)))


def _source():
    """Where the package came from, as `install-hermes` or `hermes plugins install` recorded it."""
    try:
        if (record := HERE / "source.json").exists():
            return json.loads(record.read_text("utf-8"))["source"]
        metadata = (HERE.parent / ".install-metadata.json").read_text("utf-8")
        installed = json.loads(metadata)[HERE.name]
        url = installed["source"].partition("#")[0]
        # pip does not understand git's short form, `git@host:path`.
        url = url if "://" in url else "ssh://" + url.replace(":", "/", 1)
        return f"git+{url}@{installed['revision']}"
    except (OSError, ValueError, KeyError):
        return None


def package_missing(error):
    # The remedy never gives the bare name, since what a registry has under it is not ours.
    source = _source()
    python = shlex.quote(sys.executable)
    if importlib.util.find_spec("pip"):
        install = f"{python} -m pip install"
    elif uv := shutil.which("uv"):
        install = f"{shlex.quote(uv)} pip install --python {python}"
    else:
        install = f"{python} -m ensurepip && {python} -m pip install"
    where = "Run" if source else "In a clone of hermes-sandboxed-acp, run"
    return (
        f"The sandbox cannot be loaded ({error}), so nothing was run. "
        f"{where}: {install} {shlex.quote(source or '.')}"
    )
