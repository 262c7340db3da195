"""Times a piece of work beside its baseline, interleaved, so that both meet the same machine."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Work = Callable[[], float | None]  # may return its own measure in seconds, to leave set-up out


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    baseline: str
    result: str
    target: str
    met: bool | None  # None for a row without a target

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        cells = (self.work, self.ours, self.baseline, self.result, self.target, verdict)
        return f"| {' | '.join(cells)} |"


def medians(*works: Work, rounds: int = 9, warm_up: int = 1) -> list[float]:
    """The median seconds of each."""
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(warm_up + rounds):
        for work, taken in zip(works, samples, strict=True):
            began = time.perf_counter()
            own = work()
            taken.append(own if isinstance(own, float) else time.perf_counter() - began)
    return [statistics.median(taken[warm_up:]) for taken in samples]


def show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def at_most(work: str, ours: float, baseline: float, ratio: float) -> Row:
    return Row(
        work,
        show(ours),
        show(baseline),
        f"{ours / baseline:.2f}x",
        f"at most {ratio:g}x",
        ours <= ratio * baseline,
    )
