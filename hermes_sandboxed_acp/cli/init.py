"""`acp-sandbox init`: write a project's first `.acp-sandbox.yaml`."""

import json
import os
import re
from collections.abc import Iterable, Iterator

import click

from ..errors import UsageError
from ..files.project_survey import Survey, survey
from ..policy.files.paths import PROJECT_FILE_NAME
from .output import say
from .workspace_options import ChosenWorkspace, workspace_options


@click.command("init")
@workspace_options
def command(workspace: ChosenWorkspace) -> None:
    """Look at the project, and write a policy that its team can share.

    The file is .acp-sandbox.yaml. It counts once you have accepted it with `trust`.
    """
    file = workspace.root / PROJECT_FILE_NAME
    if os.path.lexists(file):
        remedy = "Edit it, or delete it to start again. `acp-sandbox trust` shows what it grants."
        raise UsageError("bad_usage", f"{file} exists already.", remedy)
    found = survey(workspace.root)
    # With "x", a symlink that has appeared meanwhile is not followed.
    with file.open("x", encoding="utf-8") as opened:
        opened.writelines(f"{line}\n" for line in _lines(found))
    say(f"Wrote {file}. Read it, and accept it with `acp-sandbox trust`. Commit it for your team.")


def _lines(found: Survey) -> Iterator[str]:
    """What was found is set, and what was not is shown as a comment."""
    yield "# What coding agents may do in this project under acp-sandbox. It adds to each user's"
    yield "# own config, and counts only as they accepted it with `acp-sandbox trust`."
    yield "acp_sandbox:"
    yield "  network:"
    yield "    # Hosts that the agent may reach, besides its model's. It can upload to them too."
    yield "    # allow: [docs.example]"
    if found.package_managers:
        tools = ",".join(found.package_managers)
        yield f"    # For installs alone, each user runs: acp-sandbox allow --packages {tools}"
    yield "  workspace:"
    yield "    # Files to hide, as in .gitignore. Keys and .env files are hidden already."
    yield _key("hide", found.data, "[customers/]")
    yield "    # Files to make read-only. Editor settings and git hooks are so already."
    yield _key("protect", (), "[deploy/]")
    if found.examples:
        yield "    # The agent sees the example in place of the hidden file."
        pairs = (f"{_scalar(path)}: {_scalar(shown)}" for path, shown in found.examples.items())
        yield f"    substitute: {{{', '.join(pairs)}}}"
    if found.build_folders:
        yield "    # The agent builds in empty folders of its own, and leaves yours alone."
        yield _key("private", found.build_folders, "")
    if found.packages:
        yield "  build:"
        yield f"    # Tools that the image lacks, for {', '.join(found.manifests)}."
        yield "    packages:"
        yield from (f"  {_key(manager, names, '')}" for manager, names in found.packages.items())


def _key(name: str, values: Iterable[str], example: str) -> str:
    listed = ", ".join(map(_scalar, values))
    return f"    {name}: [{listed}]" if listed else f"    # {name}: {example}"


def _scalar(text: str) -> str:
    """The project chose its files' names, and none may become a key of the file."""
    is_plain = re.fullmatch(r"[\w./][\w./-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
