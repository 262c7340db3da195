"""Refuses a workspace setting that cannot take effect, so that nobody relies on it.

One config serves many projects. So a setting is refused only if it names something that is in this
workspace and cannot do to it what it says. One that matches nothing here is passed over.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator
from stat import S_ISDIR, S_ISREG

from ..config.workspace import WorkspaceSettings
from ..errors import UsageError
from ..policy.files.paths import PROJECT_FILE, Matcher, PathRules, within
from ..report import escaping
from . import substitutes
from .scan.scanner import WorkspaceScanner
from .scan.tree import CONFIG_FILE, UNSCANNED
from .walk import MODE

Fault = tuple[str, str]  # why a setting cannot take effect, and the remedy

_REMOVE = "Remove it"


def check_settings(scanner: WorkspaceScanner, tell: Callable[[str], None]) -> None:
    """Call it after a scan, before an agent starts. Raises UsageError.

    `tell` gets the standing warnings, and suits `Reporter.tell_once`.
    """
    settings = scanner.settings
    checks = (
        ("reveal", _freeing(settings.reveal), _reveal_faults),
        ("unprotect", _freeing(settings.unprotect), _unprotect_faults),
        ("hide", _exceptions(settings.hide), _hide_exception_faults),
        ("protect", _exceptions(settings.protect), _protect_exception_faults),
    )
    for key, patterns, faults in checks:
        for pattern in patterns:
            if fault := next(faults(scanner, pattern.removeprefix("!")), None):
                raise _refusal(key, pattern, fault)
    for path, source in substitutes.configured(scanner).items():
        if fault := _substitute_fault(scanner, path, source):
            raise _refusal("substitute", f"{path}: {source}", fault)
        if path not in scanner.tree.entries and not substitutes.source_fault(scanner, source):
            said = f"{path} does not exist, so `workspace.substitute` cannot show {source} there."
            tell(escaping.line(f"{said} Create it; it may stay empty."))


def _refusal(key: str, entry: str, fault: Fault) -> UsageError:
    message = f"`{entry}` in workspace.{key} cannot take effect: {fault[0]}."
    return UsageError("bad_config", escaping.line(message), escaping.line(f"{fault[1]}."))


def _freeing(patterns: Iterable[str]) -> list[str]:
    """The patterns that no later one takes back."""
    kept: list[str] = []
    for pattern in patterns:
        if pattern.startswith("!"):
            kept = [earlier for earlier in kept if earlier != pattern[1:]]
        else:
            kept.append(pattern)
    return kept


def _exceptions(patterns: Iterable[str]) -> list[str]:
    return [pattern for pattern in patterns if pattern.startswith("!")]


def _reveal_faults(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    tree = scanner.tree
    for path in _named(scanner, pattern, tree.hidden):
        if tree.hidden[path] == UNSCANNED:
            yield f"{path} is unreadable or too deep to scan", "Make it readable, or remove it"
        elif tree.hidden[path].startswith("git directory"):
            yield f"{path} is a git directory", _REMOVE
    yield from _in_hidden_folder(scanner, pattern)
    if not pattern.rstrip("/").endswith(".git/objects"):  # That vouches for borrowed objects.
        yield from _in_git_directory(scanner, pattern)


def _unprotect_faults(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    tree = scanner.tree
    for path in _reached(scanner, pattern, tree.dependencies):
        yield f"the agent gets its own writable copy of {path}, and never yours", _REMOVE
    # Configs have `.git` itself so that the agent can commit, and it can.
    if pattern.rstrip("/*").rpartition("/")[2] != ".git":
        yield from _in_git_directory(scanner, pattern)
    for path in _named(scanner, pattern, tree.protected):
        if tree.protected[path] in (CONFIG_FILE, PROJECT_FILE):
            yield f"{path} is {tree.protected[path]}", "Remove it, and edit that file yourself"
    yield from _in_protected_folder(scanner, pattern)
    for path in _named(scanner, pattern, tree.hidden):
        if not PathRules(protect=scanner.settings.protect).protected(path, _is_dir(scanner, path)):
            yield f"{path} is hidden, not protected", "Use --reveal (`workspace.reveal`) instead"


def _hide_exception_faults(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    yield from _in_hidden_folder(scanner, pattern)
    hidden_by_user = PathRules(hide=_freeing(scanner.settings.hide))
    for path in _named(scanner, pattern, scanner.tree.hidden):
        if hidden_by_user.hidden(path, _is_dir(scanner, path)) != "workspace.hide":
            yield f"`!` does not lift the rule for {path}", "Use --reveal (`workspace.reveal`)"


def _protect_exception_faults(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    yield from _in_protected_folder(scanner, pattern)
    for path in _named(scanner, pattern, scanner.tree.protected):
        if scanner.tree.protected[path] != "workspace.protect":
            yield f"`!` does not lift the rule for {path}", "Use `workspace.unprotect`"


def _in_hidden_folder(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    for folder in _holding_a_match(scanner, pattern, scanner.tree.hidden):
        option = f"--reveal {shlex.quote(f'{folder}/')} (`workspace.reveal`)"
        remedy = f"Copy the file out of it, or show all of it with {option}"
        yield f"the whole folder {folder} is hidden", remedy


def _in_protected_folder(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    for folder in _holding_a_match(scanner, pattern, scanner.tree.protected):
        remedy = f"Remove it, or free all of it with `workspace.unprotect: [{folder}/]`"
        yield f"the whole folder {folder} is protected", remedy


def _in_git_directory(scanner: WorkspaceScanner, pattern: str) -> Iterator[Fault]:
    for path in _reached(scanner, pattern, scanner.tree.repositories):
        yield f"the agent gets a private repository in place of {path}", _REMOVE


def _substitute_fault(scanner: WorkspaceScanner, path: str, source: str) -> Fault | None:
    tree = scanner.tree
    if path not in tree.entries:
        return None
    if not S_ISREG(tree.entries[path][MODE]):
        return f"{path} is not a regular file", "Name a file; for a symlink, the one it leads to"
    if (hidden := within(path, tree.hidden)) is None:
        return f"{path} is not hidden", "Add it to `workspace.hide`, or remove the entry"
    if hidden != path:
        return f"the whole folder {hidden} is hidden", "Hide its files instead of the folder"
    if fault := substitutes.source_fault(scanner, source):
        return f"{source} {fault}", "Name a file that the agent can read"
    return None


def _named(scanner: WorkspaceScanner, pattern: str, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that exist, and that the pattern matches by spelling out their name."""
    matches = _matcher(scanner, pattern)
    return [
        path
        for path in _spelt_out(scanner, pattern, paths)
        if matches(path, _is_dir(scanner, path))
    ]


def _holding_a_match(scanner: WorkspaceScanner, pattern: str, folders: Iterable[str]) -> list[str]:
    """Those of `folders` that the pattern names on its way to something inside them."""
    matches, entries = _matcher(scanner, pattern), scanner.tree.entries
    return [
        folder
        for folder in _spelt_out(scanner, pattern, folders)
        if _is_dir(scanner, folder)
        and any(p.startswith(f"{folder}/") and matches(p, _is_dir(scanner, p)) for p in entries)
    ]


def _reached(scanner: WorkspaceScanner, pattern: str, folders: Iterable[str]) -> Iterator[str]:
    """Those of `folders`, which a scan does not enter, that the pattern names or leads into."""
    parts = pattern.split("/")
    for folder in _spelt_out(scanner, pattern, folders):
        last = parts.index(folder.rpartition("/")[2])
        is_anchored = any(parts[1:])
        start = "/".join(parts[: last + 1])
        if _matcher(scanner, f"/{start}" if is_anchored and not last else start)(folder, True):
            yield folder


def _spelt_out(scanner: WorkspaceScanner, pattern: str, paths: Iterable[str]) -> list[str]:
    """A wildcard that happens to match a path says nothing of what the user meant."""
    names = set(filter(None, pattern.split("/")))
    return [p for p in paths if p.rpartition("/")[2] in names and p in scanner.tree.entries]


def _matcher(scanner: WorkspaceScanner, pattern: str) -> Matcher:
    """Matches as a scan does, where a pattern may also be a full path."""
    return WorkspaceScanner(WorkspaceSettings(reveal=(pattern,)), scanner.root).rules.revealed


def _is_dir(scanner: WorkspaceScanner, path: str) -> bool:
    return S_ISDIR(scanner.tree.entries[path][MODE])
