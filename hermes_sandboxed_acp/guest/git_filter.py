"""Stands in for a clean and smudge filter of the host's, such as Git LFS or git-crypt.

The real program is not here, and neither are its keys or its store. But the host has listed, beside
the borrowed objects, which content belongs to which blob. That is enough to see that a file is
unchanged, and to put it back. A changed file cannot be staged: as a plain blob it would be a big
file outside LFS, or a secret in the clear.

Git starts this with the filter's name, and speaks the "long running filter process" protocol.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

MAX_PACKET = 65516
MOST_NAMED = 20
# These may show the user's file as text, and store nothing.
SHOWING = {"status", "diff", "diff-files", "diff-index", "ls-files", "blame", "describe"}
# These only ask whether a file has changed. What `stash` stores, it has `update-index` store.
ASKING = {"stash", "reset", "restore", "merge", "cherry-pick", "revert", "rm", "mv", "clean"}
# So do these, if each of their arguments has this form: no `commit -a`, and no `switch --merge`.
ASKING_WITH = {
    "commit": r"-[qsnv]*[mF]\0[^\0]*|-[qsnv]+|--(message|author|date|fixup)[=\0][^\0]*"
    r"|--(amend|no-edit|quiet|signoff|no-verify|allow-empty)",
    "switch": r"-[qcCd]+|--(quiet|create|detach)|-|[^-\0][^\0]*",
    "checkout": r"-[qbB]+|--(quiet|detach)?|-|[^-\0][^\0]*",
}


def packets() -> Iterator[bytes]:
    """Up to the next flush packet, or the end of the input."""
    while length := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(length - 4)


def send(*parts: bytes, content: IO[bytes] | None = None) -> None:
    pieces = iter(lambda: content.read(MAX_PACKET), b"") if content else parts
    for piece in pieces:
        sys.stdout.buffer.write(b"%04x%b" % (len(piece) + 4, piece))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def git(*args: str, given: str = "") -> str:
    printed = subprocess.check_output(["git", *args], input=os.fsencode(given))
    return os.fsdecode(printed).rstrip("\n")


def command_of_git() -> list[str]:
    """The command, with its arguments, of the git that started us. The protocol does not say."""
    with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
        words = iter(os.fsdecode(file.read()).split("\0")[1:-1])
    for word in words:
        if word in ("-c", "-C", "--git-dir", "--work-tree"):
            next(words)
        elif not word.startswith("-"):
            return [word, *words]
    return [""]


def only_asks(command: str, arguments: list[str]) -> bool:
    if command not in ASKING_WITH:
        return command in ASKING
    joined = "".join(f"{argument}\0" for argument in arguments)
    return bool(re.fullmatch(f"(?:(?:{ASKING_WITH[command]})\0)*", joined))


def without_changed_files(path: str) -> str:
    """The pathspecs for all but `path` and the other changed files that have a filter."""
    changed = git("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    fields = git("check-attr", "-z", "--stdin", "filter", given=changed).split("\0")
    keys = git("config", "--name-only", "--get-regexp", r"^filter\..*\.process$").split("\n")
    others = [
        name for name, kind in zip(fields[::3], fields[2::3]) if f"filter.{kind}.process" in keys
    ]
    paths = list(dict.fromkeys([path, *others]))[:MOST_NAMED]
    return shlex.join([":/", *(":/!:" + re.sub(r"[\\*?\[]", r"\\\g<0>", name) for name in paths)])


class Filter:
    def __init__(self, name: str) -> None:
        self.name = name
        self.algorithm = git("rev-parse", "--show-object-format")
        self.reader = subprocess.Popen(
            ["git", "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        # Each file is named BLOB-SHA256 and has the content, or is named so with an ending.
        self.blobs: dict[str, str] = {}
        self.files: dict[str, str] = {}
        objects = git("rev-parse", "--git-path", "objects")
        with open(f"{objects}/info/alternates", "rb") as file:
            folder = os.path.join(objects, os.fsdecode(file.readline()).rstrip("\n"), "filtered")
        for entry in os.listdir(folder) if os.path.isdir(folder) else ():
            pair, _, ending = entry.partition(".")
            blob, _, digest = pair.partition("-")
            self.blobs[digest] = blob
            if not ending:
                self.files[blob] = f"{folder}/{entry}"

    def clean(self, path: str, content: IO[bytes], size: int) -> IO[bytes] | None:
        digest = hashed("sha256", b"", content)
        spec = "https://git-lfs.github.com/spec/v1"
        pointer = f"version {spec}\noid sha256:{digest}\nsize {size}\n".encode()
        candidates = [self.blobs.get(digest)]
        if self.name == "lfs":
            candidates.append(self.blob_id(io.BytesIO(pointer), len(pointer)))
        # The file may be in its stored form already, as when `smudge` could do no better.
        candidates.append(self.blob_id(content, size))
        for blob in filter(None, candidates):
            if (stored := self.read_blob(blob)) is not None:
                return io.BytesIO(stored)
        command, *arguments = command_of_git()
        if command in SHOWING and self.name != "lfs":
            return content
        if command in SHOWING or only_asks(command, arguments):
            return io.BytesIO(pointer)  # Anything that differs from the blob would do.
        rest = without_changed_files(path)
        say(
            f"{path} has changed, and only the host has its filter `{self.name}`, so it stays in "
            f"the folder for the user to commit. For the rest, run `git add -A -- {rest}` and then "
            f"`git commit` without -a or paths, or else `git stash -- {rest}`."
        )
        return None

    def smudge(self, path: str, content: IO[bytes], size: int) -> IO[bytes]:
        if file := self.files.get(self.blob_id(content, size)):
            return open(file, "rb")
        if size and self.name == "lfs":
            say(f"{path} is only a pointer here. On the host, `git lfs checkout` fills it in.")
        elif size:
            say(f"{path} is as git stores it, because only the host has its filter `{self.name}`.")
        return content

    def blob_id(self, content: IO[bytes], size: int) -> str:
        return hashed(self.algorithm, b"blob %d\0" % size, content)

    def read_blob(self, blob: str) -> bytes | None:
        assert self.reader.stdin
        assert self.reader.stdout
        self.reader.stdin.write(f"{blob}\n".encode())
        self.reader.stdin.flush()
        header = self.reader.stdout.readline().split()
        return self.reader.stdout.read(int(header[2]) + 1)[:-1] if len(header) == 3 else None


def hashed(algorithm: str, header: bytes, content: IO[bytes]) -> str:
    """Leaves `content` at its start."""
    digest = hashlib.new(algorithm, header)
    content.seek(0)
    while piece := content.read(1 << 20):
        digest.update(piece)
    content.seek(0)
    return digest.hexdigest()


def say(message: str) -> None:
    print(f"acp-sandbox: {message}", file=sys.stderr)


def main() -> None:
    stand_in = Filter(sys.argv[1])
    list(packets())
    send(b"git-filter-server\n", b"version=2\n")
    list(packets())
    send(b"capability=clean\n", b"capability=smudge\n")
    while request := dict(os.fsdecode(line[:-1]).split("=", 1) for line in packets()):
        with tempfile.SpooledTemporaryFile(16 << 20) as content:
            size = sum(map(content.write, packets()))
            convert = stand_in.clean if request["command"] == "clean" else stand_in.smudge
            result = convert(request["pathname"], content, size)
            if result is None:
                send(b"status=error\n")
                continue
            with result:
                send(b"status=success\n")
                send(content=result)
                send()


if __name__ == "__main__":
    main()
