"""What a large `node_modules` adds to a start, and a real build inside against the host's."""

import time
from collections.abc import Iterator

from common import fresh_rig
from harness import Row, at_most, medians, show
from support.projects import PROJECTS, Index, on_host
from support.rig import Rig

FILES = 30_000
# The build times itself, so that neither side counts the start of its shell or sandbox.
TIMED = "began=$(date +%s%N); ({}) >/dev/null && echo $(($(date +%s%N) - began))"


def _pad(rig: Rig) -> None:
    """Adds packages of eight files in two folders each, until there are enough."""
    modules = rig.workspace / "node_modules"
    for number in range(FILES - sum(path.is_file() for path in modules.rglob("*"))):
        folder = modules / f"pad-{number // 8}" / ("lib" if number % 8 else "")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file-{number % 8}.js").write_text("x" * 4000)


def _exec(rig: Rig, script: str, *flags: str) -> str:
    done = rig.exec(script, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows() -> Iterator[Row]:
    project = PROJECTS["vite"]
    with fresh_rig() as rig, Index() as index:
        project.write(rig.workspace)
        on_host(project.install, rig.workspace, rig.home, index)
        _pad(rig)
        empty = rig.folder / "empty"
        empty.mkdir()

        _exec(rig, "true", "--workspace", str(empty))
        began = time.perf_counter()
        _exec(rig, "true")
        first = time.perf_counter() - began
        yield Row(
            f"The first start, {FILES:,} files in node_modules", show(first), "", "", "", None
        )

        for mode in ("direct", "review"):
            ours, floor = medians(
                lambda mode=mode: _exec(rig, "true", "--mode", mode),
                lambda mode=mode: _exec(rig, "true", "--mode", mode, "--workspace", str(empty)),
                rounds=15,
            )
            work = f"A later start in {mode} mode, against an empty project"
            yield at_most(work, ours, floor, 1.3)

        script = TIMED.format(project.check)
        ours, floor = medians(
            lambda: int(_exec(rig, script)) / 1e9,
            lambda: int(on_host(script, rig.workspace, rig.home, index)) / 1e9,
            rounds=9,
        )
        yield at_most(
            "`tsc -b`, `vite build` and `vitest run`, against the host", ours, floor, 1.15
        )
