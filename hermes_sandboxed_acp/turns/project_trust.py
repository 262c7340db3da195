"""Decides whether a project's `.acp-sandbox.yaml` counts, and adds it to the settings if so.

The file is hostile until the user has accepted it. So it is read once, with a bound and through no
symlink, and it is not even parsed unless those bytes are the accepted ones.

Only the file at the top of the workspace can grant anything. One that is accepted for a repository
around the workspace, or for the package that `--repo` starts in, adds only its restrictions, so
that the choice of folder does not undo a team's `hide`.
"""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from ..config import trusted
from ..config.layers import with_warnings
from ..config.schema import Settings
from ..errors import UsageError
from ..files import nofollow
from ..files.enclosing import passes_through, repositories_above
from ..policy.files.paths import PROJECT_FILE_NAME
from ..report import escaping

MAX_BYTES = 64 << 10
# It names a file outside the workspace, which counts in place of any that the checkout has.
VOUCHED_FILE = "ACP_SANDBOX_PROJECT_FILE"

# GitHub Actions and GitLab set one of these in a job for a pull or merge request.
_PULL_REQUEST_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_IID",
    "CI_EXTERNAL_PULL_REQUEST_IID",
)
_MISSPELT = (".acp-sandbox.yml", "acp-sandbox.yaml", ".acp_sandbox.yaml")


def with_project_files(settings: Settings, root: Path, start: Path) -> Settings:
    """`root` is the real path of the workspace, and `start` that of the agent's first folder."""
    if named := os.environ.get(VOUCHED_FILE):
        return _with_vouched_file(settings, Path(named).absolute(), root)
    for folder in dict.fromkeys((*reversed(repositories_above(root)), root, start)):
        if os.path.lexists(folder / PROJECT_FILE_NAME):
            settings = _with_file_in(folder, settings, is_own=folder == root)
        elif accepted := trusted.accepted(folder):
            file = folder / PROJECT_FILE_NAME
            settings = _ignoring(file, f"{file} is gone.", accepted, settings)
        elif folder == root and (misspelt := misspelt_file_in(root)):
            settings = _warned(settings, f"{misspelt} is not read; name it {PROJECT_FILE_NAME}.")
    return settings


def read_project_file(file: Path) -> bytes:
    """Raises UsageError, whose message is one line that names the cause."""
    content = nofollow.read_file(file, MAX_BYTES)
    if content is not None:
        return content
    status = nofollow.status(file)
    if status and stat.S_ISLNK(status.st_mode):
        cause = "it is a symlink"
    elif status and not stat.S_ISREG(status.st_mode):
        cause = "it is not a regular file"
    elif status and status.st_size > MAX_BYTES:
        cause = f"it is larger than {MAX_BYTES >> 10} KiB"
    else:
        cause = "it cannot be read"
    raise UsageError("bad_config", f"{file} cannot be a project's file: {cause}.")


def misspelt_file_in(folder: Path) -> Path | None:
    return next((folder / name for name in _MISSPELT if os.path.lexists(folder / name)), None)


def check_not_a_pull_request(file: Path, environ: Mapping[str, str] = os.environ) -> None:
    """There the checkout is a stranger's, and a script's `trust --yes` would accept anything."""
    if any(environ.get(name) for name in _PULL_REQUEST_VARIABLES):
        message = f"{file} does not count in a pull request's job, since its author wrote it."
        remedy = f"Give the base branch's copy in ${VOUCHED_FILE}; see docs/ci.md."
        raise UsageError("untrusted_config", message, remedy)


def with_content(
    settings: Settings, content: bytes, file: Path, *, grants: bool, why_no_grants: str = ""
) -> Settings:
    """Adds a file that counts. Without `grants`, only its restrictions are added."""
    # These load PyYAML, and most runs have no accepted file.
    from ..config.project_file import parse_project_file
    from ..config.project_keys import RESTRICTIONS
    from ..config.project_layer import with_project_entries

    entries = parse_project_file(content, str(file))
    counted = [entry for entry in entries if grants or entry.key in RESTRICTIONS]
    if len(counted) < len(entries) and why_no_grants:
        settings = _warned(settings, f"Only the restrictions of {file} hold, {why_no_grants}.")
    return with_project_entries(settings, counted, str(file))


def _with_file_in(folder: Path, settings: Settings, *, is_own: bool) -> Settings:
    file, config_file = folder / PROJECT_FILE_NAME, settings.sources.config_file
    if config_file and os.path.realpath(config_file) == os.path.realpath(file):
        check_not_a_pull_request(file)
        return _warned(settings, f"--config makes {file} your own config, which may set any key.")
    try:
        check_not_a_pull_request(file)
    except UsageError as error:
        return _warned(settings, f"{error.message} It is ignored.")
    accepted = trusted.accepted(folder)
    try:
        content = read_project_file(file)
    except UsageError as error:
        return _ignoring(file, f"{error.message} It is ignored.", accepted, settings)
    if content == accepted:
        why = "as it is not at the top of the workspace"
        return with_content(settings, content, file, grants=is_own, why_no_grants=why)
    why = "you have not accepted it" if accepted is None else "it has changed since you accepted it"
    line = f"{file} is ignored: {why}. Run `acp-sandbox trust` there."
    return _ignoring(file, line, accepted, settings)


def _ignoring(file: Path, line: str, accepted: bytes | None, settings: Settings) -> Settings:
    """The accepted restrictions stay, or any edit or deletion would lift a `hide` or a `deny`."""
    if accepted is None:
        return _warned(settings, line)
    line += " The restrictions that you accepted still hold; `trust --forget` drops them."
    return _warned(with_content(settings, accepted, file, grants=False), line)


def _with_vouched_file(settings: Settings, given: Path, root: Path) -> Settings:
    if passes_through(given, [root, *repositories_above(root)]):
        message = f"${VOUCHED_FILE} names {given}, which the checkout has a say in."
        raise UsageError("untrusted_config", message, "Give a full path outside it.")
    vouched = Path(os.path.realpath(given))
    content, own = read_project_file(vouched), root / PROJECT_FILE_NAME
    if os.path.lexists(own) and nofollow.read_file(own, MAX_BYTES) != content:
        settings = _warned(settings, f"{own} is ignored: ${VOUCHED_FILE} stands in for it.")
    return with_content(settings, content, vouched, grants=True)


def _warned(settings: Settings, line: str) -> Settings:
    return with_warnings(settings, [escaping.line(line)])
