"""What a private repository and `undo` add to a start and to a warm turn."""

import asyncio
import os
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from common import fresh_rig
from harness import Row, medians, show
from support import puppet
from support.rig import IMAGE, Rig

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

COMMITS_PER_MEGABYTE = 20
FILES_PER_COMMIT = 4
COMMIT = "echo $$ >> notes; git add notes; git commit -qm Note"


def _git(folder: Path, *args: str) -> None:
    subprocess.run(["git", *args], cwd=folder, stdout=subprocess.DEVNULL, check=True)


def _paths(files: int) -> list[str]:
    return [f"src/{n // 1000}/{n // 25}/module_{n}.py" for n in range(files)]


def _import(folder: Path, commits: Iterable[dict[str, bytes]]) -> None:
    """Adds these commits to the branch, and checks the last one out."""
    parent = b"from refs/heads/main^0\n" if (folder / ".git/index").exists() else b""
    importer = ["git", "-c", "core.compression=0", "fast-import", "--quiet"]
    with subprocess.Popen(importer, cwd=folder, stdin=subprocess.PIPE) as process:
        for changes in commits:
            committer = b"committer Ada <ada@example.test> %d +0000" % time.time()
            process.stdin.write(b"commit refs/heads/main\n%b\ndata 0\n%b" % (committer, parent))
            parent = b""
            for path, content in changes.items():
                header = b"M 100644 inline %b\ndata %d" % (path.encode(), len(content))
                process.stdin.write(b"%b\n%b\n" % (header, content))
    _git(folder, "reset", "-q", "--hard")
    time.sleep(1)  # Git reads each file again that is as new as the index.
    _git(folder, "update-index", "--refresh", "--force-write-index")


def _project(folder: Path, megabytes: int) -> Path:
    """It has 5,000 small files and a secret. The old versions are random, so they do not pack."""
    paths, size = _paths(5_000), 10**6 // COMMITS_PER_MEGABYTE // FILES_PER_COMMIT
    files = {path: path.encode() for path in paths} | {".env": b"KEY=1\n"}
    starts = range(0, megabytes * COMMITS_PER_MEGABYTE * FILES_PER_COMMIT, FILES_PER_COMMIT)
    edits = (
        {path: os.urandom(size) for path in paths[start % len(paths) :][:FILES_PER_COMMIT]}
        for start in starts
    )
    folder.mkdir()
    _git(folder, "init", "-q", "--initial-branch=main")
    _import(folder, chain([files], edits, [files]))
    return folder


def _start(rig: Rig, folder: Path, *flags: str | Path) -> float:
    """Seconds until a command inside has spoken."""
    began = time.perf_counter()
    owner = rig.start("exec", "--image", IMAGE, *flags, "--", "echo", "up", cwd=folder)
    assert owner.stdout.readline() == b"up\n", owner.communicate()
    taken = time.perf_counter() - began
    owner.communicate()
    return taken


def _starts(rig: Rig, project: Path, size: str, *, pairs: int) -> Iterator[Row]:
    """The baseline has the same files, with no repository and no `undo`."""
    plain, no_undo = project.with_suffix(".plain"), rig.folder / "no-undo.yaml"
    _git(project, "checkout-index", "--all", f"--prefix={plain}/")
    no_undo.write_text("acp_sandbox: {workspace: {undo: false}}")

    def baseline() -> float:
        return _start(rig, plain, "--config", no_undo)

    baseline()
    first, floor = _start(rig, project), baseline()
    work = f"The first start, {size}, against one with neither git nor undo"
    yield Row(work, show(first), show(floor), f"{show(max(first - floor, 0))} more", "", None)

    added = statistics.median(_start(rig, project) - baseline() for _ in range(pairs))
    (status,) = medians(lambda: _git(project, "status"))
    work = f"What git and undo add to a later start, {size}, against `git status`"
    result = f"{added / status:.1f}x"
    yield Row(work, show(added), show(status), result, "at most 2x", added <= 2 * status)


def _warm_turns(rig: Rig, short: Path, long: Path) -> Iterator[Row]:
    puppet.install(rig)
    with asyncio.Runner() as loop:
        conversations = {folder: Conversation(load(), folder) for folder in (long, short)}
        sessions = {folder: loop.run(each.new_session()) for folder, each in conversations.items()}

        def turn(folder: Path, on_host: str, inside: str) -> float:
            subprocess.run(["sh", "-ec", on_host], cwd=folder, check=True)
            prompt = f"import os; assert not os.system({inside!r})" if inside else "pass"
            began = time.perf_counter()
            result = loop.run(conversations[folder].prompt(sessions[folder], prompt))
            assert bool(result.refs) == bool(inside), result
            return time.perf_counter() - began

        for kind, scripts in {
            "in which nothing changes": ("", ""),
            "in which the agent commits": ("", COMMIT),
            "after the user's commit": (COMMIT, ""),
        }.items():
            ours, floor = medians(
                lambda scripts=scripts: turn(long, *scripts),
                lambda scripts=scripts: turn(short, *scripts),
                rounds=7,
            )
            work = f"A warm turn {kind}, 5,000 files, 300 MB of history against 30 MB"
            result, met = f"{ours / floor:.2f}x", ours <= 1.25 * floor
            yield Row(work, show(ours), show(floor), result, "at most 1.25x", met)
        for conversation in conversations.values():
            loop.run(conversation.close())


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        (rig.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
        short, long = _project(rig.folder / "short", 30), _project(rig.folder / "long", 300)
        yield from _starts(rig, short, "5,000 files and 30 MB of history", pairs=15)
        yield from _warm_turns(rig, short, long)
        _import(long, [{path: path.encode() for path in _paths(50_000)}])
        big = long.rename(rig.folder / "big")  # At a new path, its next start is a first one.
        yield from _starts(rig, big, "50,000 files and 300 MB of history", pairs=7)
