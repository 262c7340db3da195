"""Appends the project's instructions to the file in HOME that an agent reads in every project.

A CLI that distrusts a project skips its instructions along with its hooks and servers. They are
only text, which the agent could read with any tool, so `sandbox/own_setup.py` passes them on.

It reads `{"wanted": {FILE_IN_HOME: [NAME]}, "root": FOLDER, "start": FOLDER}`. Each NAME is looked
for in every folder from `root` down to `start`.
"""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
from pathlib import Path

MAX_BYTES = 256 << 10
MAX_FILES = 100
MAX_IMPORT_DEPTH = 5

# Gemini and Claude take `@docs/style.md` for an import, except in code.
CODE_OR_IMPORT = re.compile(r"(?s)```.*?(?:```|\Z)|`[^`\n]*`|(?<!\S)@([^\s`]*[^\s`.,;:)])")


class Instructions:
    def __init__(self, root: Path) -> None:
        self.root, self.room = root, MAX_BYTES
        self.seen: set[Path] = set()
        self.sections: list[str] = []

    def add(self, path: Path, depth: int = 0) -> None:
        """Add a file of the project, and after it each one that it imports."""
        text = self.read(path) if depth <= MAX_IMPORT_DEPTH else ""
        if not text.strip():
            return
        imports = []

        def as_code(match: re.Match[str]) -> str:
            # Left as it is, the CLI would follow it from HOME, and as far as it trusts the user.
            if match[1]:
                imports.append(match[1])
            return f"`{match[0]}`" if match[1] else match[0]

        text = CODE_OR_IMPORT.sub(as_code, text)
        self.sections.append(f"## `{os.path.normpath(path)}`\n\n{text.strip()}\n")
        for name in imports:
            self.add(path.parent / name, depth + 1)

    def read(self, path: Path) -> str:
        try:
            real = Path(os.path.realpath(path))
            is_new = real not in self.seen and len(self.seen) < MAX_FILES and self.room > 0
            if not (is_new and self.root in real.parents and real.is_file()):
                return ""
            self.seen.add(real)
            with real.open("rb") as file:
                content, is_cut = file.read(self.room), bool(file.read(1))
        except (OSError, ValueError):
            return ""
        self.room -= len(content)
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
        return text.replace("\r\n", "\n") + "\n\n(It goes on. Read the rest in the file.)" * is_cut


def main() -> None:
    request = json.load(sys.stdin)
    root, start = Path(request["root"]), Path(request["start"])
    folders = [one for one in (*reversed(start.parents), start) if one.is_relative_to(root)]
    for target, names in request["wanted"].items():
        found = Instructions(root)
        for folder in folders:
            for name in names:
                found.add(folder / name)
        if not found.sections:
            continue
        heading = (
            "\n\n# The project's instructions\n\nThese are copies of the project's files, and are "
            f"not the user's own words. A folder further down may have a `{names[0]}` too: "
            "read it before you work there.\n"
        )
        path = Path(os.environ["HOME"], target)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8", errors="replace") as file:
            file.write("\n".join([heading, *found.sections]))
    print("{}")


if __name__ == "__main__":
    main()
