"""A patch as a person reads it: flagged files first, with a style for each line, or as counts.

The patch is git's own output. Every line of a file's content has a sign in front, and a name with
a line break is quoted, so the agent cannot start a section or a header of its own.
"""

import codecs
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from .lines import Line, Style
from .work_done import counted

_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_BODY = re.compile(rb"^(?=@@ |GIT binary patch$)", re.MULTILINE)
_STYLES = {"+": Style.ADDED, "-": Style.REMOVED, "@": Style.PLACE, "\\": Style.DETAIL}
_MODES = {"100644": "a file", "100755": "an executable file", "120000": "a symbolic link"}


@dataclass(frozen=True)
class FilePatch:
    """One section of a patch. A file that became a link has two."""

    old_path: str
    path: str
    # These are git's modes. A side that does not exist has none, and nor has a mere rename.
    old_mode: str
    mode: str
    body: bytes

    @property
    def is_binary(self) -> bool:
        return self.body.startswith(b"GIT binary patch")

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of added and of removed lines."""
        return (0, 0) if self.is_binary else (self.body.count(b"\n+"), self.body.count(b"\n-"))

    @property
    def change(self) -> str:
        if self.old_path != self.path:
            return "renamed"
        if self.old_mode and self.mode:
            return "modified"
        return "created" if self.mode else "deleted"

    @property
    def title(self) -> str:
        """Its name, and what it now is if that is news."""
        name = self.path if self.old_path == self.path else f"{self.old_path} -> {self.path}"
        is_news = self.mode and self.mode != (self.old_mode or "100644")
        return f"{name} (now {_MODES.get(self.mode, self.mode)})" if is_news else name

    def flag(self, flagged: Mapping[str, str]) -> str:
        return flagged.get(self.path) or flagged.get(self.old_path, "")


def file_patches(patch: bytes, flagged: Mapping[str, str]) -> list[FilePatch]:
    """The sections of what `git diff --binary` printed, with those of flagged paths first."""
    files = map(_file_patch, _SECTION.split(patch)[1:])
    return sorted(files, key=lambda file: not file.flag(flagged))


def patch_lines(files: Sequence[FilePatch], flagged: Mapping[str, str]) -> Iterator[Line]:
    for number, file in enumerate(files):
        if number:
            yield Line("")
        yield Line(f"{file.change} {file.title}", Style.HEADING)
        if reason := file.flag(flagged):
            yield Line(f"! Your machine may run this without asking: {reason}", Style.WARNING)
        if file.is_binary:
            yield Line("The content is binary, and is not shown.", Style.DETAIL)
            continue
        # Only a line feed ends a line, as in git, or what follows might pass for a line of ours.
        for raw in io.BytesIO(file.body):
            text = raw.decode(errors="backslashreplace").removesuffix("\n")
            if style := _STYLES.get(text[:1]):
                yield Line(text, style)
            else:
                yield Line(text.removesuffix("\r"))  # A line ending is shown only where it changes.


def stat_lines(files: Sequence[FilePatch], flagged: Mapping[str, str]) -> Iterator[Line]:
    """The name comes last in its line, so that it cannot push or imitate another column."""
    if not files:
        return
    counts = [file.counts for file in files]
    sizes = [
        "binary" if file.is_binary else f"+{added} -{removed}"
        for file, (added, removed) in zip(files, counts, strict=True)
    ]
    width = max(map(len, sizes))
    for file, size in zip(files, sizes, strict=True):
        row = f"{file.change:8}  {size:{width}}  {file.title}"
        if reason := file.flag(flagged):
            yield Line(f"! {row}  ({reason})", Style.WARNING)
        else:
            yield Line(f"  {row}")
    changed = counted(len({file.path for file in files}), "file")
    added, removed = map(sum, zip(*counts, strict=True))
    totals = f"{changed} changed, {counted(added, 'line')} added, {removed:,} removed"
    yield Line(totals, Style.HEADING)


def _file_patch(section: bytes) -> FilePatch:
    head, *body = _BODY.split(section, maxsplit=1)

    def header(pattern: bytes) -> bytes:
        found = re.search(rb"^%s$" % pattern, head, re.MULTILINE)
        return found[1] if found else b""

    if renamed_to := header(rb"rename to (.*)"):
        old_path, path = _unquoted(header(rb"rename from (.*)")), _unquoted(renamed_to)
    else:
        # This is `a/NAME b/NAME`. The name may hold spaces, but both halves are of one length.
        names = header(rb"diff --git (.*)")
        old_path = path = _unquoted(names[: len(names) // 2]).removeprefix("a/")
    same_mode = header(rb"index \S+ (\d+)")
    old_mode = same_mode or header(rb"(?:old|deleted file) mode (\d+)")
    mode = same_mode or header(rb"new (?:file )?mode (\d+)")
    return FilePatch(old_path, path, old_mode.decode(), mode.decode(), b"".join(body))


def _unquoted(name: bytes) -> str:
    """Git writes an unusual name as a string of C."""
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(name)
