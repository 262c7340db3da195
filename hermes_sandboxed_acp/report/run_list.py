"""The runs that have a log: which are `doctor`'s own, and a line about each of the rest."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..errors import UsageError
from ..records import Json
from .audit_log import logs, read_log
from .lines import Line, Style
from .story import how_it_ended
from .work_done import counted

# `doctor` writes this event first in each of its logs.
DOCTOR_EVENT = "doctor"

# Earlier releases did not, and there its throw-away project gives it away.
_DOCTORS_PROJECT = re.compile(r"(.*)/\.acp-sandbox-doctor-\w+/project")
_SIGNS_OF_WORK = ("prompt", "outcome", "change", "ref")


def users_logs() -> Iterator[Path]:
    """The logs that are not `doctor`'s, the latest first."""
    examined = None  # This is the folder in which the next later log was a test of the fence.
    for path in reversed(logs()):
        opening = _opening(path)
        events = [record.get("event") for record in opening]
        start = next((record for record in opening if record.get("event") == "start"), {})
        project = _DOCTORS_PROJECT.fullmatch(str(start.get("workspace")))
        # Just before it tests the fence, `doctor` starts a sandbox on the folder itself.
        looks_so = project or (examined and examined == start.get("start_folder"))
        did_work = any(event in _SIGNS_OF_WORK for event in events)
        is_marked = DOCTOR_EVENT in events
        examined = project[1] if project and not is_marked else None
        if not is_marked and (did_work or not looks_so):
            yield path


def summary_line(path: Path) -> Line:
    """The run's id, its agent and folder, and what came of it."""
    records = list(_readable_records(path))
    start = next((record for record in records if record.get("event") == "start"), None)
    events = Counter(record.get("event") for record in records)
    changes = [record for record in records if record.get("event") == "change"]
    flagged = len({str(change.get("path")) for change in changes if change.get("host_executable")})
    changed = len({str(change.get("path")) for change in changes})
    refusals = len({str(r.get("target")) for r in records if r.get("event") == "denial"})
    outcomes = [record for record in records if record.get("event") == "outcome"]
    facts = (
        events["prompt"] and counted(events["prompt"], "prompt"),
        changed and counted(changed, "change"),
        flagged and f"{flagged:,} flagged",
        refusals and counted(refusals, "refusal"),
        outcomes and outcomes[-1].get("stop_reason") != "end_turn" and how_it_ended(outcomes[-1]),
    )
    told = ", ".join(str(fact) for fact in facts if fact) or "no turn"
    where = f"{start.get('agent') or '-'!s:7} {start.get('workspace')}" if start else "-"
    return Line(f"{path.stem}  {where}: {told}", Style.WARNING if flagged else Style.PLAIN)


def _opening(path: Path) -> list[Json]:
    """The records up to the first that shows whose log it is, so that a long one is not read."""
    records = []
    for record in _readable_records(path):
        records.append(record)
        if record.get("event") in (DOCTOR_EVENT, *_SIGNS_OF_WORK):
            break
    return records


def _readable_records(path: Path) -> Iterator[Json]:
    """One log of a later format, or one that was just pruned, must not spoil the whole list."""
    with contextlib.suppress(UsageError, FileNotFoundError):
        yield from read_log(path)
