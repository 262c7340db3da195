"""Decides whether the config file may set `build.packages`.

A build has the network and no fence, and a package runs code as it is installed. So the list must
not come from a file that an agent could have written in an earlier run.
"""

from contextlib import suppress
from pathlib import Path

from ..config.loader import usual_file
from ..config.schema import Settings, Sources
from ..errors import UsageError
from ..files.enclosing import leads_into, repositories_above
from ..files.location import check_location


def check_package_source(
    settings: Settings, working_folder: Path, *, editor_chooses: bool = False
) -> None:
    """Raise UsageError if the packages come from a `--config` file in a project.

    With `editor_chooses`, the image is built before an editor names the workspace.
    """
    if not (settings.sources.config_file and _config_file_sets_packages(settings.sources)):
        return
    file = Path(settings.sources.config_file)
    if file in (usual_file(hermes=False), usual_file(hermes=True)):
        return
    is_typed = bool(settings.sources.typed("workspace.path"))
    folders = [working_folder / (settings.workspace.path or ".")]
    remedy = f"Move that key to {usual_file(hermes=False)}, or the file out of the project."
    if not is_typed:
        # The file itself may have set `workspace.path`, to look as if it lay outside.
        folders += [working_folder, *([file.parent] if editor_chooses else [])]
        remedy += " If the project is another folder, name it with --workspace." * editor_chooses
    roots = repositories_above(file.resolve())
    for folder in folders:
        with suppress(UsageError):  # No agent is ever given such a folder.
            roots += [check_location(folder), *repositories_above(folder.resolve())]
    for root in roots:
        if leads_into(file, [root]):
            cause = f"{file} may not set build.packages, since an agent in {root} could write it."
            raise UsageError("untrusted_config", cause, remedy)


def _config_file_sets_packages(sources: Sources) -> bool:
    """Those of a project's file are another matter, since the user has accepted its very bytes."""
    return any(
        names and source.startswith(f"{sources.config_file}: ")
        for key, origins in sources.origins.items()
        if key.startswith("build.packages.")
        for source, names in origins
    )
