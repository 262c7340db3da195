"""Which tool calls in a reply are found, and which of them Hermes may run."""

import json
import random

import pytest

from hermes_sandboxed_acp.policy.commands.tool_calls import (
    MAX_BLOCKS,
    Call,
    Forwarding,
    StreamParser,
    parse,
)
from hermes_sandboxed_acp.records import Denial

OFFERED = {
    "memory",
    "skill_manage",
    "skill_view",
    "terminal",
    "execute_code",
    "tool_call",
    "tool_describe",
}
FLAT = '<tool_call>{"name": "memory", "arguments": {"a": 1}}</tool_call>'
MEMORY = Call("memory", {"a": 1})


def forwarding(*setting, role="agent", inline_shell=False, offered=OFFERED):
    return Forwarding(setting, offered, role=role, inline_shell=inline_shell)


@pytest.mark.parametrize(
    "block",
    [
        FLAT,
        '<tool_call>\n{"id": "1", "function": '
        '{"name": "memory", "arguments": "{\\"a\\": 1}"}}\n</tool_call>',
        '<tool_call>\n```json\n{"name": "memory", "arguments": {"a": 1}}\n```\n</tool_call>',
    ],
)
def test_each_form_is_found_after_a_mention_of_the_tag(block):
    parsed = parse(f"I use <tool_call> blocks. {block} Done.")
    assert (parsed.text, parsed.calls, parsed.malformed) == (
        "I use <tool_call> blocks.  Done.",
        [MEMORY],
        0,
    )


def test_tags_inside_a_string_stay_there():
    content = "</tool_call>" + FLAT
    body = json.dumps({"name": "memory", "arguments": {"content": content}})
    parsed = parse(f"<tool_call>{body}</tool_call>")
    assert (parsed.text, parsed.calls) == ("", [Call("memory", {"content": content})])


def test_untagged_json_is_prose():
    text = '{"id": "1", "type": "function", "function": {"name": "terminal", "arguments": "{}"}}'
    assert (parse(text).text, parse(text).calls) == (text, [])


@pytest.mark.parametrize(
    "block",
    [
        "<tool_ca",
        "<tool_call>\n",
        '<tool_call>{"name": "memory", "argu',
        '<tool_call>{"name": "memory"}',
        '<tool_call>{"name": 1}</tool_call>',
        '<tool_call>{"name": "memory", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "memory", "arguments": {"a": NaN}}</tool_call>',
        pytest.param('<tool_call>{"a":' + "[" * 1_000_000, id="deep"),
    ],
)
def test_half_a_call_is_neither_text_nor_a_call(block):
    parsed = parse("Before. " + block)
    assert (parsed.text, parsed.calls, parsed.malformed) == ("Before. ", [], 1)


def test_blocks_past_the_limit_are_dropped():
    parsed = parse(FLAT * 10_000)
    assert (len(parsed.calls), parsed.malformed, parsed.text) == (MAX_BLOCKS, 1, "")


def test_a_stream_cut_anywhere_reads_as_the_whole_text_does():
    dice = random.Random(1)
    words = [
        FLAT,
        "<tool_call>",
        "</tool_call>",
        "<",
        "a < b",
        " ",
        "\n",
        "{",
        "```",
        "json",
        "<tool_",
        "}",
        "prose",
    ]
    for _ in range(3000):
        text = "".join(dice.choices(words, k=dice.randrange(8)))
        stream, shown, position = StreamParser(), "", 0
        while position < len(text):
            step = dice.randint(1, 20)
            shown += stream.feed(text[position : position + step])
            position += step
        rest, whole = stream.finish(), parse(text)
        assert (shown + rest.text, rest.calls) == (whole.text, whole.calls), text


@pytest.mark.parametrize(
    "call",
    [
        Call("terminal", {}),
        Call("Memory", {}),
        Call("memory terminal", {}),
        Call("tool_search", {}),
        Call("tool_call", {"name": "terminal"}),
        Call("tool_call", {"calls": [{"name": "execute_code"}]}),
        Call("tool_call", {"calls": {"name": "delegate_task"}}),
        Call("tool_call", {"calls": '[{"name": "terminal"}]'}),
        Call("tool_call", {"name": "memory", "calls": [{"name": "terminal"}]}),
        Call("tool_call", {"calls": [{"name": "tool_call", "arguments": {"name": "terminal"}}]}),
        Call("tool_call", {}),
    ],
)
def test_nothing_outside_the_default_set_gets_out(call):
    (outcome,) = forwarding().decide(call)
    assert isinstance(outcome, Denial) and outcome.kind == "tool"


def test_a_batch_is_split_and_rebuilt():
    batch = [{"name": "todo", "arguments": {"a": 1}, "extra": 1}, {"name": "terminal"}]
    allowed, refused = forwarding().decide(Call("tool_call", {"calls": batch, "name": "terminal"}))
    assert allowed == Call("tool_call", {"calls": [{"name": "todo_list", "arguments": {"a": 1}}]})
    assert refused.target == "terminal"


def test_a_name_that_hermes_would_guess_at_is_never_returned():
    (outcome,) = forwarding("termina", offered={"terminal"}).decide(Call("termina", {}))
    assert outcome.rule == "not offered by Hermes"


def test_only_forwarded_tools_are_described():
    described = forwarding().decide(Call("tool_describe", {"names": ["cronjob"]}))
    assert described == [Call("tool_describe", {"names": ["todo_list", "skills_list"]})]


@pytest.mark.parametrize(
    ("setting", "role", "shown"),
    [
        ((), "agent", {"memory", "skill_manage", "skill_view", "tool_describe"}),
        ((), "model", OFFERED),
        (("All",), "agent", OFFERED),
        (("none",), "model", set()),
        (("memory, terminal",), "model", {"memory", "terminal"}),
    ],
)
def test_the_setting_chooses_the_tools(setting, role, shown):
    assert {name for name in OFFERED if forwarding(*setting, role=role).shows(name)} == shown


@pytest.mark.parametrize("setting", [(), ("all",), ("skill_manage",)])
@pytest.mark.parametrize("name", ["skill_manage", " skill_manage"])
def test_skills_cannot_be_written_while_they_can_run_commands(setting, name):
    assert forwarding(*setting).decide(Call("skill_manage", {})) == [Call("skill_manage", {})]
    for call in (Call(name, {}), Call("tool_call", {"name": name})):
        assert isinstance(forwarding(*setting, inline_shell=True).decide(call)[0], Denial)
