"""Works out where a symlink leads by reading it, without letting the kernel follow it."""

import os
from pathlib import Path

from ...policy.files.names import fold
from .. import nofollow
from ..refusals import relative

_MAX_LINKS = 40  # Linux gives up after as many, so a longer chain leads nowhere.


class SymlinkResolver:
    def __init__(self, root: Path, given_as: str | None) -> None:
        self._root = root
        # An absolute link may name the workspace by another path than its real one: the one that
        # the user gave, the one that their shell shows, or on macOS /tmp for /private/tmp.
        names = (given_as, os.environ.get("PWD"), str(root).removeprefix("/private"))
        self._aliases = {
            os.path.abspath(name) for name in names if name and os.path.realpath(name) == str(root)
        }

    def on_the_way_to(self, place: Path, *, look_outside: bool = False) -> list[str]:
        """The paths in the workspace that resolving `place` uses: each symlink, then the end.

        With `.env -> current` and `current -> conf/live.txt`, `.env` gives
        [".env", "current", "conf/live.txt"].

        Outside the workspace only the text of a path counts, unless `look_outside` is set. The
        agent can aim a link anywhere, and a look there could wake an automounter or hang.
        """
        links: list[str] = []
        here = "/"
        steps = list(reversed(place.parts[1:]))  # a stack, with the next name on top
        while steps and len(links) < _MAX_LINKS:
            there = os.path.normpath(os.path.join(here, steps.pop()))
            if there in self._aliases:
                there = str(self._root)
            is_inside = bool(relative(self._root, there))
            if is_inside:
                there = _as_listed(there)
            target = nofollow.link_target(Path(there)) if is_inside or look_outside else None
            if target is None:
                here = there
                continue
            links.append(there)
            if target.startswith("/"):
                here = "/"
            steps += reversed(target.split("/"))
        used = links if steps else [*links, here]
        inner_paths = (relative(self._root, path) for path in used)
        return [path for path in inner_paths if path is not None]


def _as_listed(path: str) -> str:
    """`path` with its last name spelt as its folder lists it, which is how the scan knows it.

    Where case is ignored, `.env -> LIVE.txt` leads to `live.txt`, and that is the name to hide.
    """
    folder, name = os.path.split(path)
    if nofollow.status(Path(path)) is None:
        return path
    listed = nofollow.names_in(Path(folder))
    if name in listed:
        return path
    folded = fold(name)
    return os.path.join(folder, next((other for other in listed if fold(other) == folded), name))
