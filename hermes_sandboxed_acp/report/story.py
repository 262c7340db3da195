"""A run's audit log as a story: for each turn its prompt, tools, hosts, changes and refusals.

It only reads the log, so it works for every log of format 1. Repeats are counted and nothing else
is left out: a record of an event that is not known here is shown with its keys and values.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..records import Json
from .chapters import Chapter, amount, chapters, time_of
from .lines import Line, Style
from .work_done import counted, short

_HEAD_KEYS = ("format", "time", "event")
# The run's first lines say this already, so it is not repeated under each tool.
_BLANKET_RULE = "permission: allow"
_STATUSES = {"completed": "done", "in_progress": "started", "pending": "asked"}
_ANSWERS = {True: "allowed", False: "refused", None: "left to you"}
_ENDINGS = {
    "end_turn": "the agent finished",
    "cancelled": "it was cancelled",
    "refusal": "the agent refused",
    "max_tokens": "the model ran out of tokens",
    "max_turn_requests": "the agent reached its limit of model requests",
}
# `publish` is told by the notice that follows it, and `question` by its `answer`.
_TOLD_APART = ("start", "prompt", "outcome", "publish", "question")


def story(run: str, records: list[Json]) -> Iterator[Line]:
    starts = [record for record in records if record.get("event") == "start"]
    first = next(filter(None, map(time_of, records)), None)
    began = f", {first:%Y-%m-%d %H:%M:%S}" if first else ""
    yield Line(f"Run {run}{began} (times in UTC)", Style.HEADING)
    setting = list(_setting(starts[0])) if starts else []
    yield from _indented(setting)

    prompts = 0
    for chapter in chapters(records):
        body = list(_sections(chapter))
        for start in reversed(chapter.of("start")):
            if start is not starts[0]:
                news = [line for line in _setting(start) if line not in setting]
                body[:0] = [Line(f"A new container started at {_clock(start)}."), *_indented(news)]
        body += _endings(chapter)
        if body:
            yield Line("")
            yield from _headings(chapter, prompts, str(first)[:10])
            yield from _indented(body)
        prompts += len(chapter.of("prompt"))


def _setting(start: Json) -> Iterator[Line]:
    """What ran, where, and under which policy."""
    yield Line(f"Agent      {start.get('agent') or 'none'}, in the image {start.get('image')}")
    yield Line(f"Workspace  {start.get('workspace')}, in {start.get('mode')} mode")
    if read := start.get("read"):
        yield Line(f"May read   {_joined(read)}")
    denied = f"; but not {_joined(start['deny'])}" if start.get("deny") else ""
    yield Line(f"May reach  {_joined(start.get('allow')) or 'no host'}{denied}")
    if credentials := start.get("credentials"):
        yield Line(f"Keys       {_joined(credentials)}")
    yield Line(f"Approvals  permission: {start.get('permission')}")


def _headings(chapter: Chapter, earlier_prompts: int, first_day: str) -> Iterator[Line]:
    prompts = chapter.of("prompt")
    for number, prompt in enumerate(prompts, earlier_prompts + 1):
        day = str(prompt.get("time"))[:10]
        when = _clock(prompt) if day == first_day else f"{_clock(prompt)} on {day}"
        about = f"{_size(amount(prompt, 'bytes'))}; its text is not logged"
        yield Line(f"Prompt {number} at {when} ({about})", Style.HEADING)
    if len(prompts) > 1:
        yield Line("  These turns overlapped, so they are told together.", Style.DETAIL)
    if prompts:
        return
    if any("exit_status" in outcome for outcome in chapter.of("outcome")):
        yield Line("A command (its text is not logged)", Style.HEADING)
    else:
        title = f"After prompt {earlier_prompts}" if earlier_prompts else "Outside a turn"
        yield Line(title, Style.HEADING)


def _sections(chapter: Chapter) -> Iterator[Line]:
    sorted_out: dict[str, list[Json]] = {title: [] for title in _SECTIONS}
    for record in chapter.records:
        if (event := str(record.get("event"))) not in _TOLD_APART:
            sorted_out[_TITLES.get(event, "Also")].append(record)
    for title, records in sorted_out.items():
        if records:
            yield Line(title, Style.PLACE)
            yield from _indented(_SECTIONS[title](records))


def _tools(records: list[Json]) -> Iterator[Line]:
    """A row for each call, and another if it changes its title, which could otherwise hide one."""
    calls: dict[object, list[Json]] = {}
    latest: dict[str, list[Json]] = {}
    for position, record in enumerate(records):
        name, title = record.get("id"), record.get("title", record.get("target"))
        if record["event"] == "permission" and name and str(name) in latest:
            latest[str(name)].append(record)
        else:
            call = calls.setdefault((str(name), str(title)) if name else position, [])
            call.append(record)
            latest[str(name)] = call
    for call in calls.values():
        first = call[0]
        title = first.get("title", first.get("target"))
        status = next((str(r["status"]) for r in reversed(call) if "status" in r), "pending")
        status = _STATUSES.get(status, status)
        yield Line(f"{_clock(first)}  {status:7}  {first.get('kind')!s:7}  {title}")
        for asked in (record for record in call if record["event"] == "permission"):
            target = "" if asked.get("target") == title else f": {asked.get('target')}"
            if target or asked.get("rule") != _BLANKET_RULE:
                answer = _ANSWERS[asked.get("allowed")]
                yield Line(f"{'':10}{answer} ({asked.get('rule')}){target}", Style.DETAIL)


def _file_requests(records: list[Json]) -> Iterator[Line]:
    return _counted_lines(Line(f"{r.get('action')!s:6}  {r.get('path')}") for r in records)


def _answers(records: list[Json]) -> Iterator[Line]:
    for record in records:
        answer = f"{_ANSWERS[record.get('allowed')]} ({record.get('rule')})"
        yield Line(f"{_clock(record)}  {record.get('target')}: {answer}")


def _hosts(records: list[Json]) -> Iterator[Line]:
    by_target: dict[str, list[Json]] = {}
    for record in records:
        by_target.setdefault(str(record.get("target")), []).append(record)
    for target, made in by_target.items():
        sent, received = (_size(sum(amount(r, key) for r in made)) for key in ("sent", "received"))
        key = ", with a brokered key" if any(record.get("brokered") for record in made) else ""
        connections = counted(len(made), "connection")
        yield Line(f"{target}: {connections}, {sent} sent, {received} received{key}")


def _changes(records: list[Json]) -> Iterator[Line]:
    for record in sorted(records, key=lambda record: not record.get("host_executable")):
        row = f"{record.get('change')!s:8}  {record.get('path')}"
        if record.get("host_executable"):
            yield Line(f"! {row}  (your machine may run it: {record.get('reason')})", Style.WARNING)
        else:
            yield Line(f"  {row}")


def _refs(records: list[Json]) -> Iterator[Line]:
    for record in records:
        place = f" in {record['repository']}" if record.get("repository") else ""
        sides = " -> ".join(short(str(record.get(side, ""))) for side in ("before", "after"))
        new = int(amount(record, "new_commits"))
        commits = f", {counted(new, 'new commit')}" if new else ""
        style = Style.WARNING if record.get("change") in ("deleted", "rewritten") else Style.PLAIN
        yield Line(f"{record.get('ref')}{place} {record.get('change')}: {sides}{commits}", style)
        for commit in record.get("commits") or ():
            if isinstance(commit, dict):  # A list that was cut short ends with a count.
                yield Line(f"  {short(str(commit.get('id')))} {commit.get('subject')}")


def _refusals(records: list[Json]) -> Iterator[Line]:
    rows = (f"{r.get('kind')!s:7}  {r.get('target')} ({r.get('rule')})" for r in records)
    return _counted_lines(Line(row, Style.REMOVED) for row in rows)


def _notices(records: list[Json]) -> Iterator[Line]:
    for record in records:
        first, *rest = str(record.get("message")).split("\n")
        # The indent keeps a later line, which may quote the agent, from passing for a notice.
        yield from (Line(first), *_indented(map(Line, rest)))


def _gaps(records: list[Json]) -> Iterator[Line]:
    for record in records:
        if record["event"] == "unreadable":
            yield Line(f"line {record.get('line')} was cut short", Style.WARNING)
        elif record["event"] == "full":
            yield Line(f"{record.get('share')}: its room in the log was full", Style.WARNING)
        for share, count in (record.get("counts") or {}).items():
            yield Line(f"{share}: {count} more in this run, which were only counted", Style.WARNING)


def _others(records: list[Json]) -> Iterator[Line]:
    for record in records:
        fields = {key: value for key, value in record.items() if key not in _HEAD_KEYS}
        yield Line(f"{_clock(record)}  {record.get('event')}  {'  '.join(_pairs(fields))}")


_SECTIONS: dict[str, Callable[[list[Json]], Iterator[Line]]] = {
    "Tools": _tools,
    "File requests": _file_requests,
    "Questions": _answers,
    "Hosts": _hosts,
    "Changes": _changes,
    "Git": _refs,
    "Refused": _refusals,
    "Notices": _notices,
    "Also": _others,
    "Missing from the log": _gaps,
}
_TITLES = {
    "tool_call": "Tools",
    "permission": "Tools",
    "file": "File requests",
    "answer": "Questions",
    "connection": "Hosts",
    "change": "Changes",
    "ref": "Git",
    "denial": "Refused",
    "notice": "Notices",
    **dict.fromkeys(("full", "omitted", "unreadable"), "Missing from the log"),
}


def _endings(chapter: Chapter) -> Iterator[Line]:
    outcomes = chapter.of("outcome")
    for outcome in outcomes:
        yield Line(f"Ended at {_clock(outcome)}: {how_it_ended(outcome)}.")
    if len(outcomes) < len(chapter.of("prompt")):
        yield Line("No end is logged: it is still running, or was killed.", Style.WARNING)


def how_it_ended(outcome: Json) -> str:
    if error := outcome.get("error"):
        return "it was interrupted" if error == "interrupted" else f"it failed ({error})"
    if "exit_status" in outcome:
        status = outcome["exit_status"]
        return "it was stopped" if status is None else f"exit status {status}"
    reason = str(outcome.get("stop_reason"))
    return _ENDINGS.get(reason, f"the agent stopped ({reason})")


def _counted_lines(lines: Iterable[Line]) -> Iterator[Line]:
    for line, count in Counter(lines).items():
        yield line._replace(text=f"{line.text}, {count:,} times") if count > 1 else line


def _indented(lines: Iterable[Line]) -> Iterator[Line]:
    return (line._replace(text=f"  {line.text}") for line in lines)


def _clock(record: Json) -> str:
    return f"{time:%H:%M:%S}" if (time := time_of(record)) else "--:--:--"


def _joined(items: Any) -> str:
    return ", ".join(map(str, items or ()))


def _size(count: float) -> str:
    for unit, size in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return counted(int(count), "byte")


def _pairs(fields: Json, prefix: str = "") -> Iterator[str]:
    """Flatten the fields that have a value: {"a": {"b": 1}, "c": None} gives `a.b=1`."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{key}.")
        elif value not in (None, "", []):
            is_word = isinstance(value, str) and " " not in value
            yield f"{prefix}{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"
