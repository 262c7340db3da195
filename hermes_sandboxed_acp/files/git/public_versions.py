"""The committed versions of secret-named files that the agent may read (G1).

A version is public if the tip of a branch has it, and policy/files/committed.py agrees. The scan
and the history both ask here, so a file and its blob are shown together.

An agent can commit too. It knows the id of each blob that it may not read, such as a key that the
user has only staged or stashed, and can put that id on a branch. So every version that first
reaches a tip or the index by an agent's work is noted in `git-withheld/`, and is never public.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator

from ...policy.files import committed
from ...state import folder_key, state_folder, state_home
from .history_source import Objects
from .repositories import Repository
from .update import SYMBOLIC, GitState

_HEADER = "format-1"  # Each further line is the id of a blob.
_MAX_LOOKUPS = 20_000
_BATCH = 100  # blobs held in memory together

Version = tuple[str, str]  # a path in the checkout, and a blob's id


def branch_tips(state: GitState) -> list[str]:
    """HEAD's commit, then the local branches', then those of the remotes."""
    names = sorted(name for name in state.refs if name.startswith(("refs/heads/", "refs/remotes/")))
    tips = (state.position.commit, *(state.refs[name] for name in names))
    return [tip for tip in dict.fromkeys(tips) if tip and not tip.startswith(SYMBOLIC)]


def versions_at(objects: Objects, tips: Iterable[str], paths: Iterable[str]) -> set[Version]:
    """What these commits have at those of `paths` where it may be public."""
    eligible = _eligible(paths)
    names = {f"{tip}:{path}": path for tip in tips for path in eligible}
    return {
        (names[name], about.id)
        for name, about in objects.describe(names).items()
        if about.type == "blob" and about.size <= committed.MAX_BYTES
    }


def first_tips(state: GitState, paths: Collection[str]) -> list[str]:
    """As many of `branch_tips` as can be searched for `paths` without slowing the start."""
    return branch_tips(state)[: max(1, _MAX_LOOKUPS // max(1, len(paths)))]


def public_among(
    objects: Objects, repository: Repository, versions: Collection[Version]
) -> Iterator[tuple[Version, bytes]]:
    """Those of `versions` that are public, each with its content."""
    withheld = _withheld(repository) if versions else None
    remaining = (v for v in sorted(versions) if withheld is not None and v[1] not in withheld)
    while batch := list(itertools.islice(remaining, _BATCH)):
        contents = objects.contents([blob for _, blob in batch])
        for version, content in zip(batch, contents, strict=True):
            if committed.is_public(version[0], content):
                yield version, content


def withhold(repository: Repository, blobs: Collection[str]) -> None:
    """Notes that an agent's work has put these blobs forward. Raises OSError."""
    if new := sorted(set(blobs) - (_withheld(repository) or set())):
        with (state_folder("git-withheld") / folder_key(repository.common)).open("a") as file:
            # The first line break keeps these apart from a line that a full disk cut short.
            file.write("\n".join(["" if file.tell() else _HEADER, *new, ""]))


def _withheld(repository: Repository) -> set[str] | None:
    """None if the list cannot be read, and so may name any blob."""
    file = state_home() / "git-withheld" / folder_key(repository.common)
    try:
        header, *blobs = file.read_text().split()
    except FileNotFoundError:
        return set()
    except (OSError, ValueError):
        return None
    return set(blobs) if header == _HEADER else None


def _eligible(paths: Iterable[str]) -> list[str]:
    """Git takes one name on each line."""
    return [path for path in paths if path.isprintable() and committed.may_be_public(path)]
