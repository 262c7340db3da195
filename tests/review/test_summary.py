"""The job summary shows the agent's text as text, and stays within GitHub's size."""

from hermes_sandboxed_acp.cli.summary import summary
from hermes_sandboxed_acp.errors import AgentError
from hermes_sandboxed_acp.records import Change, Denial, TurnResult

HOSTILE = "`````\n# Title <img src=x> [link](https://x.example) | @team\x1b[2J\n```"


def test_markup_takes_no_effect():
    result = TurnResult(
        "run",
        text=HOSTILE,
        changes=[Change(HOSTILE, "created")],
        denials=[Denial("fs", HOSTILE, "r")],
    )
    parts = summary(result, AgentError("failed", HOSTILE)).split("``````")

    assert len(parts) == 5 and "# Title" in parts[1] and "# Title" in parts[3]
    ours = "".join(parts[::2])
    assert not any(markup in ours for markup in ("<img", "[link](", "\n# ", "@team", "```"))
    assert {row.count("|") for row in ours.splitlines() if row.startswith("|")} == {4}
    assert "\x1b" not in "".join(parts)


def test_a_flood_is_cut_and_flagged_changes_come_first():
    worst = "\U000e0001" * 5000
    changes = [*[Change(worst, "created")] * 999, Change("flagged", "created", True, worst)]
    result = TurnResult(
        "run", text=worst * 9, changes=changes, denials=[Denial("fs", worst, worst)] * 999
    )
    text = summary(result, AgentError("failed", worst * 9))
    assert "| flagged |" in text and "And 950 more." in text and len(text.encode()) < 1 << 20
