"""Where a workspace's package grants are stored. A start that has none loads no more than this."""

from pathlib import Path

from ..state import folder_key, state_home

STATE_FOLDER = "packages"


def package_folder(workspace: Path) -> Path:
    """`workspace` is a real path."""
    return state_home() / STATE_FOLDER / folder_key(workspace)
