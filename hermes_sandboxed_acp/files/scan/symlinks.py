"""Works out where a symlink leads without following it."""

import os
from pathlib import Path

from .. import nofollow
from ..refusals import relative

_MAX_LINKS = 40


class Links:
    def __init__(self, root: Path, given_as: str | None) -> None:
        self._root = root
        names = (
            given_as,
            os.environ.get("PWD"),
            str(root).removeprefix("/private"),
        )  # the last is macOS's habit
        self._aliases = {
            os.path.abspath(name) for name in names if name and os.path.realpath(name) == str(root)
        }

    def on_the_way_to(self, place: Path, *, look_outside: bool = False) -> list[str]:
        """The workspace's part in resolving `place`: each symlink passed, then where it ends.

        Outside the workspace only the text counts, unless asked: looking could wake an automounter or hang.
        """
        passed: list[str] = []
        here, steps = "/", list(reversed(place.parts[1:]))
        while steps and len(passed) < _MAX_LINKS:
            there = os.path.normpath(os.path.join(here, steps.pop()))
            there = str(self._root) if there in self._aliases else there
            target = (
                nofollow.link_target(Path(there))
                if look_outside or relative(self._root, there)
                else None
            )
            if target is None:
                here = there
                continue
            passed.append(there)
            here = "/" if target.startswith("/") else here
            steps += reversed(target.split("/"))
        ends = passed if steps else [*passed, here]
        return [inner for path in ends if (inner := relative(self._root, path)) is not None]
