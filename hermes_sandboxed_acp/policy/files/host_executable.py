"""Which changes the host may run without the user choosing to.

Any source file runs once the user runs it, and that is not flagged. These rules are about what runs
as a side effect of opening the folder, installing its packages, starting Python, using git or
pushing to CI. Each `by_` function looks at one aspect of a change, and gives the reason for a flag
or "". Only files/changes/classify.py calls them.
"""

import json
import posixpath
import re
from collections.abc import Container, Iterable
from itertools import pairwise
from typing import Any

from .names import fold, folded_name
from .paths import DEPENDENCY_NAMES, protected_kind

# These change often and harmlessly, so they are flagged only when their install steps change.
MANIFESTS = ("package.json", "pyproject.toml", "composer.json")

GIT_DIRECTORY = "git directory, whose config and hooks the host's git runs"
DEPENDENCY_FOLDER = "dependency folder, whose code the host's tools load"
LINKED_SETTINGS = "symlink in place of a settings folder"
BYTECODE = "bytecode, which Python loads in place of the source"

_CI = "CI workflow"
_INSTALL = "package install script"
_PACKAGE_MANAGER = "package manager settings, which can name a program"
_PYTHON = "Python runs it at start-up"
_TOOL_CONFIG = "code that an editor runs on opening the folder"

_TOOL_CONFIGS = (
    r"(?:(?:eslint|prettier)\.config|\.eslintrc|\.prettierrc)\.[cm]?[jt]s|rust-toolchain(?:\.toml)?"
)
_LOADS_CODE = (
    # A command substitution runs when a shell sources the file.
    rb"\$\(|`"
    # These variables make an interpreter, the dynamic linker or git load code of their choosing.
    rb"|(?m:^[^\w\n#]{0,20}(?:export[ \t]+)?"
    rb"(?:NODE_OPTIONS|BASH_ENV|PATH|PROMPT_COMMAND|ZDOTDIR|RUBYOPT|PERL5OPT"
    rb"|PYTHON(?:PATH|HOME|STARTUP|WARNINGS)|JAVA_TOOL_OPTIONS|(?:LD|DYLD|GIT)_\w{1,40})[ \t]*=)"
)

_CI_FILES = (
    ".gitlab-ci.yml",
    "jenkinsfile",
    ".travis.yml",
    "azure-pipelines.yml",
    ".drone.yml",
    "bitbucket-pipelines.yml",
    "appveyor.yml",
    "cloudbuild.yaml",
    "action.yml",
    "action.yaml",
)
_CI_FOLDERS = (
    ".github/workflows",
    ".github/actions",
    ".gitea/workflows",
    ".forgejo/workflows",
    ".circleci",
    ".buildkite",
    ".woodpecker",
)
_INSTALL_SCRIPTS = (
    "setup.py",
    "hatch_build.py",
    "pdm_build.py",
    "build.rs",
    "binding.gyp",
    "extconf.rb",
)
_PACKAGE_MANAGER_PATHS = (".yarn/releases", ".yarn/plugins", ".cargo/config", ".cargo/config.toml")

# These match the last name of a path.
_BY_NAME = {
    **dict.fromkeys(_CI_FILES, _CI),
    **dict.fromkeys(_INSTALL_SCRIPTS, _INSTALL),
    **dict.fromkeys((".pnpmfile.cjs", ".npmrc", ".yarnrc", ".yarnrc.yml"), _PACKAGE_MANAGER),
    **dict.fromkeys(("sitecustomize.py", "usercustomize.py", "pyvenv.cfg"), _PYTHON),
    ".gitmodules": "names repositories that git fetches",
}
# These match one name, or two in a row, anywhere in a path.
_BY_FOLDER = {
    **dict.fromkeys(_CI_FOLDERS, _CI),
    **dict.fromkeys(_PACKAGE_MANAGER_PATHS, _PACKAGE_MANAGER),
    ".github/hooks": "agent settings",
    ".github/copilot": "agent settings",
    ".git": GIT_DIRECTORY,
    **dict.fromkeys(DEPENDENCY_NAMES, DEPENDENCY_FOLDER),
}
# With `.github -> docs`, a harmless-looking `docs/workflows/a.yml` would be a workflow.
_SETTINGS_FOLDERS = {folder.partition("/")[0] for folder in _BY_FOLDER}

# The scripts that npm and pnpm run by themselves, as opposed to those that the user names.
_NPM_STEPS = (
    "preinstall",
    "install",
    "postinstall",
    "preprepare",
    "prepare",
    "postprepare",
    "prepublish",
    "prepack",
    "postpack",
    "dependencies",
    "pnpm:devPreinstall",
)

_REPOSITORY_MARKERS = ("head", "objects", "commondir")
_REPOSITORY_FILES = ("head", "config", "config.worktree", "commondir", "hooks")
# These are not folded: an unusual spelling is not what git writes, and so earns a flag.
_GIT_DATA = frozenset(
    {
        "objects",
        "refs",
        "logs",
        "reftable",
        "lfs",
        "rr-cache",
        "index",
        "packed-refs",
        "shallow",
        "HEAD",
        "AUTO_MERGE",
    }
)


def by_path(path: str) -> str:
    """Why the host may run whatever is at `path`, or nothing."""
    parts = fold(path).split("/")
    for parent, name in pairwise(["", *parts]):
        reason = protected_kind(name) or _BY_FOLDER.get(name) or _BY_FOLDER.get(f"{parent}/{name}")
        if reason:
            return reason
    name = parts[-1]
    if name.endswith((".pth", ".pyc")):
        return _PYTHON if name.endswith(".pth") else BYTECODE
    return _TOOL_CONFIG if re.fullmatch(_TOOL_CONFIGS, name) else _BY_NAME.get(name, "")


def by_variables(content: bytes | None) -> str:
    """Judges an environment file, which editors and shell plugins load. None is unknown content."""
    if content is None:
        return "environment file that could not be checked"
    loads_code = re.search(_LOADS_CODE, content)
    return "environment file that makes programs load code" if loads_code else ""


def repositories_that_would_use(path: str, *, is_folder: bool) -> list[str]:
    """The folders in which `path` would matter to git, if they were bare repositories.

    Each is folded and ends in a slash, or is "" for the workspace itself.

    >>> repositories_that_would_use("Remote.git/hooks/update", is_folder=False)
    ['remote.git/']
    """
    parent, slash, name = fold(path).rpartition("/")
    folders = []
    if name == "objects" or (name in _REPOSITORY_FILES and not is_folder):
        folders.append(parent + slash)
    if parent.rpartition("/")[2] == "hooks" and not is_folder:
        folders.append(parent.removesuffix("hooks"))
    return folders


def repository_markers(paths: Iterable[str]) -> set[str]:
    """Those of `paths` by which git recognises a repository, folded."""
    return {fold(path) for path in paths if folded_name(path) in _REPOSITORY_MARKERS}


def is_repository(folder: str, markers: Container[str]) -> bool:
    """Whether git may take `folder` for a repository, obey its config and run its hooks."""
    has_objects = f"{folder}objects" in markers or f"{folder}commondir" in markers
    return has_objects and f"{folder}head" in markers


def by_link(root: str, path: str, target: str) -> str:
    """Judges a symlink by its text alone, so that the answer holds whatever other links do.

    That is why `a/../b` counts as leaving the workspace: `a` may be, or may become, a symlink.
    """
    steps = [step for step in target.split("/") if step not in ("", ".")]
    climbs_late = any(step == ".." and before != ".." for before, step in pairwise(steps))
    end = posixpath.normpath(posixpath.join(root, posixpath.dirname(path), target))
    if climbs_late or not f"{end}/".startswith(f"{root}/"):
        return "symlink that leaves the workspace"
    return LINKED_SETTINGS if folded_name(path) in _SETTINGS_FOLDERS else ""


def by_manifest(name: str, before: bytes | None, after: bytes | None) -> str:
    """Judges a change to one of `MANIFESTS`, by whether it adds or alters an install step.

    `before` is empty for a new file. None stands for content that is not known, and that is
    flagged, as is a manifest that does not parse.
    """
    if before is None or after is None:
        return _INSTALL
    steps = _install_steps(name, after)
    return _INSTALL if steps is None or (steps and steps != _install_steps(name, before)) else ""


def is_git_data(path_in_git_directory: str) -> bool:
    """Whether this is what an ordinary commit writes, which git never runs."""
    first = path_in_git_directory.partition("/")[0].removesuffix(".lock")
    return (
        first in _GIT_DATA
        or first.endswith(("_HEAD", "MSG"))
        or path_in_git_directory == "info/refs"
    )


def _install_steps(name: str, content: bytes) -> dict[str, Any] | None:
    """The parts of a manifest that an install runs, or None if it does not parse."""
    try:
        text = content.decode("utf-8-sig")
        steps = _python_steps(text) if name == "pyproject.toml" else _script_steps(name, text)
    except (ValueError, AttributeError, TypeError, RecursionError):
        return None
    return {step: value for step, value in steps.items() if value}


def _python_steps(text: str) -> dict[str, Any]:
    import tomllib  # Few turns need it, and imports are most of our start-up time.

    project = tomllib.loads(text)
    tools = project.get("tool", {})
    return {
        "build-system": project.get("build-system"),
        "cmdclass": tools.get("setuptools", {}).get("cmdclass"),
        **{tool: tools.get(tool, {}).get("build") for tool in ("hatch", "poetry", "pdm")},
    }


def _script_steps(name: str, text: str) -> dict[str, Any]:
    scripts = json.loads(text.strip() or "{}").get("scripts", {})
    if name == "package.json":
        return {step: scripts.get(step) for step in _NPM_STEPS}
    # Composer runs every script whose name is that of an event, such as `post-install-cmd`.
    return {step: scripts.get(step) for step in scripts if step.startswith(("pre-", "post-"))}
