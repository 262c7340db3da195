"""What a large project costs: a warm turn, a later start, `apply`, and our memory.

Each row is also given at a tenth of the size, so that growth shows. The projects are repositories.
"""

import asyncio
import itertools
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from common import fresh_rig
from git_rows import _git, _import, _paths, _start
from harness import Row, at_most, medians, show
from support import puppet
from support.rig import IMAGE, Rig, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

MODES = ("direct", "review")
EDIT = "open('src/0/0/module_0.py', 'a').write('# more\\n')"
SEARCH = "import subprocess; subprocess.run(['grep', '-rq', 'nowhere', 'src'])"
_SETTLED_SECONDS = 2  # A file that is younger is read again at each start.


def _project(rig: Rig, files: int) -> Path:
    _git(rig.workspace, "init", "-q", "--initial-branch=main")
    _import(rig.workspace, [{path: f"# {path}\n".encode() * 16 for path in _paths(files)}])
    time.sleep(_SETTLED_SECONDS)
    return rig.workspace


def _ratio(work: str, ours: float, baseline: float, target: float | None) -> Row:
    if target:
        return at_most(work, ours, baseline, target)
    return Row(work, show(ours), show(baseline), f"{ours / baseline:.2f}x", "", None)


def _warm_turns(rig: Rig, files: int, mode: str, target: float | None) -> Iterator[Row]:
    puppet.install(rig)
    find = ["find", rig.workspace / "src", "-printf", "%p %s %T@ %C@ %i %m\n"]
    with asyncio.Runner() as loop:
        conversation = Conversation(load(flags={"workspace.mode": mode}), rig.workspace)
        session = loop.run(conversation.new_session())

        def timed() -> list[float]:
            return medians(
                lambda: loop.run(conversation.prompt(session, EDIT)),
                lambda: subprocess.run(find, stdout=subprocess.DEVNULL, check=True),
            )

        work = f"A warm turn with an edit, {mode} mode, {files:,} files, against `find -printf`"
        yield _ratio(work, *timed(), target)
        if target:
            loop.run(conversation.prompt(session, SEARCH))
            yield _ratio("The same, once the agent has read every file", *timed(), None)
        loop.run(conversation.close())
    rig.config_file.unlink()


def _starts(rig: Rig, files: int, target: float | None) -> Row:
    starts = (lambda mode=mode: _start(rig, rig.workspace, "--mode", mode) for mode in MODES)
    direct, review = medians(*starts, rounds=7)
    work = f"A later start in review mode, {files:,} files, against direct mode"
    return _ratio(work, review, direct, target)


def _apply(files: int, target: float | None) -> Row:
    with fresh_rig() as rig:
        _git(rig.workspace, "init", "-q")
        making = f"""if True:
            import os
            for n in range({files}):
                os.makedirs(f"new/{{n // 25}}", exist_ok=True)
                open(f"new/{{n // 25}}/{{n}}.py", "w").write(f"number = {{n}}\\n" * 20)"""
        flags = ("--image", IMAGE, "--mode", "review")
        rig.cli("exec", *flags, "--", "python3", "-c", making).check_returncode()
        patch, reviews, kept = rig.folder / "patch", rig.state / "reviews", rig.folder / "kept"
        patch.write_text(rig.cli("diff").stdout)
        shutil.copytree(reviews, kept)
        numbers = itertools.count()

        def timed(*command: str | Path) -> float:
            if not any(reviews.glob("*/*")):
                shutil.copytree(kept, reviews, dirs_exist_ok=True)
            subprocess.run(["sync"], check=True)
            began = time.perf_counter()
            process = rig.start(*command[1:], program=None if command[0] == "ours" else command[:1])
            process.communicate()
            taken = time.perf_counter() - began
            assert process.returncode == 0
            eventually(lambda: not any(rig.state.glob("trash/*")))
            # They are moved away, since ext4 is slow to reuse the inodes of files just deleted.
            (rig.workspace / "new").rename(rig.folder / f"applied-{next(numbers)}")
            return taken

        ours, gits = medians(
            lambda: timed("ours", "apply"), lambda: timed("git", "apply", patch), rounds=3
        )
    return _ratio(f"`apply` of {files:,} new files, against `git apply`", ours, gits, target)


def _peak_megabytes(rig: Rig, mode: str) -> float:
    """The most that was resident in the process that owns the sandbox."""
    owner = rig.start("run", "--agent", "shell", "--image", IMAGE, "--mode", mode, "echo 1 >> new")
    peak = 0
    while owner.poll() is None:
        status = Path(f"/proc/{owner.pid}/status").read_text()
        peak = int((status.partition("VmHWM:")[2].split() or [peak])[0])
        time.sleep(0.01)
    assert owner.returncode == 0, owner.communicate()
    return peak * 1024 / 1e6


def _memory(files: int, limit: int | None) -> Iterator[Row]:
    with fresh_rig() as rig:
        _project(rig, files)
        for mode in MODES:
            shutil.rmtree(rig.state, ignore_errors=True)
            first, later = (_peak_megabytes(rig, mode) for _ in range(2))
            yield Row(
                f"The owner's peak memory in a first and a later `run`, {mode}, {files:,} files",
                f"{first:.0f} and {later:.0f} MB",
                *("", "", f"at most {limit} MB" if limit else ""),
                max(first, later) <= limit if limit else None,
            )


def apply_rows() -> Iterator[Row]:
    yield _apply(1_800, None)
    yield _apply(18_000, 3)


def rows() -> Iterator[Row]:
    for files, is_full_size in ((5_000, False), (50_000, True)):
        with fresh_rig() as rig:
            _project(rig, files)
            yield _starts(rig, files, 1.5 if is_full_size else None)
            for mode in MODES:
                yield from _warm_turns(rig, files, mode, 1 if is_full_size else None)
    yield from apply_rows()
    yield from _memory(10_000, None)
    yield from _memory(100_000, 150)
