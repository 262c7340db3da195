"""Our own cost of a rule decision, of a review by Jev (a local stand-in), and of redaction."""

import asyncio
import http.client
import itertools
import json
import os
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from harness import Row, medians, show
from support.jev import KEY, FakeJev

from hermes_sandboxed_acp.approvals.approver import Approver
from hermes_sandboxed_acp.config.approvals import Approvals, Reviewer
from hermes_sandboxed_acp.config.schema import PermissionSettings
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.reporter import Reporter

MEGABYTE = 1_000_000
KNOWN = [f"known-value-{number:04}" for number in range(5)]
# Each starts a match as often as it can, makes one that never ends, just misses, or is as dense in
# secrets as may be.
HOSTILE = [
    "a",
    "aa_",
    "sk-",
    " sk-",
    "eyJ",
    ".eyJ",
    "://",
    "://a:",
    "gh",
    "key",
    "token=",
    "password=",
    "bearer ",
    " ",
]
HOSTILE += [
    "-----BEGIN PRIVATE KEY-----",
    "token=some_ordinary_identifier ",
    f"ghp_{'a1B2' * 9} ",
    "known-value-",
]
HOSTILE += [
    "sk-token=",
    "passwd=a1b2c3 ",
    "token=ab1cd1ef_gh_ij_kl ",
    "token:secret:apikey:passwd:",
    "://:a@",
]
HOSTILE += [
    'passwd="a1b2c3 ',
    "token=a1a1a1a1a1a1a1a1   ",
    "known-value-0001 ://:a@ passwd='a1b2c3'".ljust(73),
]


def rows() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as state,
        mock.patch.dict(os.environ, ACP_SANDBOX_HOME=state),
    ):
        yield from _decisions()
    yield from _redaction()


def _decisions() -> Iterator[Row]:
    rules = Approvals(
        allow=(*(f"tool{number} *" for number in range(20)), "git diff *", "pytest *", "wc -l"),
        deny=tuple(f"tool{number} --force" for number in range(20)),
    )
    numbers = itertools.count()  # every command is new, so nothing is remembered
    with FakeJev() as jev, asyncio.Runner() as runner:
        settings = PermissionSettings(
            permission="smart", approvals=rules, reviewer=Reviewer("typesafe-jev", jev.url)
        )
        reporter = Reporter(Redactor(KNOWN))
        approver = Approver(settings, Path("/project"), lambda path, write: None, reporter, jev.env)
        bare = http.client.HTTPConnection(urlsplit(jev.url).netloc)

        async def decide(command: str) -> float:
            call = {"kind": "execute", "rawInput": {"command": f"{command} {next(numbers)}"}}
            began = time.perf_counter()
            assert (await approver.decide(call, None)).allowed
            return time.perf_counter() - began

        def post() -> None:
            bare.request(
                "POST",
                "/",
                json.dumps(jev.requests[0]).encode(),
                {"Authorization": f"Bearer {KEY}"},
            )
            bare.getresponse().read()

        ruled, reviewed, posted = medians(
            lambda: runner.run(decide("git diff HEAD~1 | wc -l && pytest -q")),
            lambda: runner.run(decide("make -j")),
            post,
            rounds=200,
        )
        runner.run(approver.close())
        bare.close()
        reporter.close()
    yield Row(
        "A rule decision: 3 commands, 43 rules, logged",
        show(ruled),
        "",
        show(ruled),
        "under 1 ms",
        ruled < 1e-3,
    )
    added = reviewed - posted
    yield Row(
        "A review, beside a bare POST",
        show(reviewed),
        show(posted),
        f"+{show(added)}",
        "under 5 ms",
        added < 5e-3,
    )


def _seconds(sample: str, size: int, rounds: int) -> float:
    redactor, text = Redactor(KNOWN), (sample * (size // len(sample) + 1))[:size]
    return medians(lambda: redactor.redact(text), rounds=rounds)[0]


def _redaction() -> Iterator[Row]:
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    source = "".join(path.read_text(errors="replace") for path in library)
    for name, samples in (
        ("source code", [source]),
        (f"the worst of {len(HOSTILE)} hostile texts", HOSTILE),
    ):
        for megabytes in (1, 10):
            seconds = max(_seconds(sample, megabytes * MEGABYTE, 5) for sample in samples)
            speed = megabytes / seconds
            work = f"Redacting {megabytes} MB of {name}"
            yield Row(work, show(seconds), "", f"{speed:.0f} MB/s", "at least 20 MB/s", speed >= 20)
