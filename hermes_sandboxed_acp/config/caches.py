"""Which folders of HOME are kept for a workspace: the package managers' caches, and the user's.

What is kept outlives the agent that wrote it. A login must not, and a settings or start-up file
would let one run steer the next. So a cache is never one of those, nor a folder that holds one.
"""

import posixpath
from collections.abc import Iterable, Sequence

from ..errors import UsageError

PNPM_STORE = ".local/share/pnpm/store"

DEFAULT_CACHES = (
    *(".cache/pip", ".cache/uv", ".local/share/uv/python"),
    *(".npm", ".cache/node-gyp", ".cache/node/corepack"),
    *(".cache/pnpm", PNPM_STORE, ".cache/yarn", ".yarn/berry"),
    *(".cargo/registry", ".cargo/git"),
    *(".cache/go-build", "go/pkg"),
    *(".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper"),
)

_SETTINGS = (
    *(".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile"),
    *(".config", ".gitconfig", ".git-credentials", ".netrc", ".docker"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".pip", ".pypirc"),
    # Programs run from the first by name, and Python runs the .pth files of the second.
    *(".local/bin", ".local/lib"),
    *(".cargo/config", ".cargo/config.toml", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".mavenrc"),
    *(".gradle/init.d", ".gradle/init.gradle", ".gradle/init.gradle.kts"),
    ".gradle/gradle.properties",
)


def cache_folders(added: Sequence[str], agents_files: Iterable[str]) -> list[str]:
    """The folders to keep, of which none lies in another. Raises if an `added` one may not be.

    `agents_files` are the paths in HOME of the agent's login, sessions and settings.
    """
    files = [posixpath.normpath(path) for path in agents_files]
    folders = {
        folder for folder in DEFAULT_CACHES if not any(_overlap(folder, path) for path in files)
    }
    for entry in added:
        folder = posixpath.normpath(entry)
        if held := _must_not_be_kept(folder, files):
            raise UsageError(
                "bad_config",
                f"workspace.caches: {entry!r} would keep {held}.",
                "Name a folder that holds only a cache. Settings belong under home_files.",
            )
        folders.add(folder)
    return sorted(
        folder for folder in folders if not any(folder.startswith(f"{top}/") for top in folders)
    )


def _must_not_be_kept(folder: str, agents_files: Sequence[str]) -> str:
    """What of that kind `folder` would keep, or nothing."""
    from ..policy.files.paths import CREDENTIAL_FOLDERS

    if folder in (".", "~"):
        return "the whole of HOME"
    for path in agents_files:
        # An agent reads more from its own folder than the files that its profile names.
        above = posixpath.dirname(path)
        is_its_own = above and not any(_overlap(above, cache) for cache in DEFAULT_CACHES)
        if _overlap(folder, above if is_its_own else path):
            return f"the agent's login, sessions or settings (~/{path})"
    for path in (*CREDENTIAL_FOLDERS, *_SETTINGS):
        if _overlap(folder, path):
            return f"settings, credentials or start-up files (~/{path})"
    return ""


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
