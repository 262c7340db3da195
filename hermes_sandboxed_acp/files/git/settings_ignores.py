"""Keeps `git clean` inside from deleting what an ignore file that is not given would protect (G6).

A repository's config may name an ignore file that the agent must not read. The agent then gets none
of its lines, but only the paths that the host's git ignores by it, which the agent can see anyway.
"""

import os
from pathlib import Path

from ...policy.files import git_config
from ..scan.scanner import WorkspaceScanner
from . import reading
from .repositories import Repository, read_text
from .settings_reader import HostConfig, UncheckedConfig


def agents_ignores(
    scanner: WorkspaceScanner, repository: Repository, prefix: str, host: HostConfig
) -> str:
    """The text of `info/exclude` inside. It starts git only if an ignore file is withheld."""
    exclude = repository.common / "info/exclude"
    given = real = f"{host.ignores()}\n{read_text(exclude)}\n"
    if host.refused or os.path.realpath(exclude) != str(exclude):
        unchecked = UncheckedConfig(scanner.root, scanner.root / prefix, repository)
        real = f"{unchecked.ignores()}\n{read_text(Path(os.path.realpath(exclude)))}\n"
    tree = scanner.tree
    masked = {
        path.removeprefix(prefix)
        for path in tree.hidden
        if path.startswith(prefix) and f"/{path}".endswith("/.gitignore")
    }
    if real == given and not masked:
        return given
    paths = _ignored_by(scanner, repository, prefix, real, masked)
    return given + "".join(f"{git_config.pattern_for(path)}\n" for path in paths)


def _ignored_by(
    scanner: WorkspaceScanner, repository: Repository, prefix: str, lines: str, masked: set[str]
) -> list[str]:
    """The outermost visible paths that these lines, or the `masked` ignore files, rule out."""
    from .launcher import git_over  # Most starts never need git.

    present = [p.removeprefix(prefix) for p, _ in scanner.tree.visible() if p.startswith(prefix)]
    with git_over(scanner.root, repository) as git:
        file = git.folder / "ignores"
        file.write_bytes(os.fsencode(lines))
        ignores_case = reading.is_on(repository, "core.ignorecase")
        printed = git.run(
            *("-c", f"core.excludesFile={file}", "-c", f"core.ignoreCase={ignores_case}"),
            *("-C", str(scanner.root / prefix), "check-ignore", "--no-index", "-vz", "--stdin"),
            # This command rejects literal pathspecs. With `./`, no name can pass for a magic one.
            given=os.fsencode("".join(f"./{path}\0" for path in present)),
            env={"GIT_WORK_TREE": str(scanner.root / prefix), "GIT_LITERAL_PATHSPECS": "0"},
            ok=(0, 1),
        )
    fields = os.fsdecode(printed).split("\0")
    ignored = {
        path.removeprefix("./")
        for source, pattern, path in zip(fields[::4], fields[2::4], fields[3::4], strict=False)
        if (source == str(file) or source in masked) and not pattern.startswith("!")
    }
    return sorted(path for path in ignored if path.rpartition("/")[0] not in ignored)
