"""The `workspace` keys: which folder the agent works in, and what it may do to which files."""

from dataclasses import dataclass

from .values import additive, boolean, choice, mapping, relative_path, scalar, text


def _folder(value: object) -> str:
    """An empty path would mean the config file's own folder."""
    if not (path := text(value)).strip():
        raise ValueError("expected the path of a folder")
    return path


@dataclass(frozen=True)
class WorkspaceSettings:
    mode: str = scalar(choice("direct", "readonly", "review"), "direct")
    path: str | None = scalar(text)
    # Whether the workspace is the whole repository that `path` lies in.
    repo: bool = scalar(boolean, False)
    # Further folders, which the agent may only read.
    read: tuple[str, ...] = additive(_folder)
    # Whether to keep what `acp-sandbox undo` needs to take a direct turn back.
    undo: bool = scalar(boolean, True)
    # Whether a copy of the workspace is kept for the next run, which then sends only what changed.
    keep_copy: bool = scalar(boolean, True)
    # Each of the rest is a list of patterns, written as in .gitignore. `hide` and `protect` add to
    # the built-in rules for secret and for host-executable files; `reveal` and `unprotect` make
    # exceptions to them.
    hide: tuple[str, ...] = additive(text)
    reveal: tuple[str, ...] = additive(text)
    protect: tuple[str, ...] = additive(text)
    unprotect: tuple[str, ...] = additive(text)
    # Folders for which the container gets its own in place of the host's.
    private: tuple[str, ...] = additive(text)
    # Large build folders that git ignores, and that a copy is to have all the same.
    include: tuple[str, ...] = additive(text)
    # Each hidden file that shows another file's content, with that other file.
    substitute: dict[str, str] = mapping(relative_path, relative_path)
    # Folders of HOME that are kept for this workspace, besides the package managers' caches.
    caches: tuple[str, ...] = additive(relative_path)
    # These two are no keys. They hold `reveal` and `unprotect` of the project's file, which make
    # exceptions only to the built-in rules about names and contents.
    project_reveal: tuple[str, ...] = ()
    project_unprotect: tuple[str, ...] = ()
