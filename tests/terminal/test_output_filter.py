"""What reaches the terminal, for output that arrives whole and byte by byte."""

import pytest

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.policy.terminal.keys import split_at_attention_key
from hermes_sandboxed_acp.policy.terminal.output_filter import OutputFilter
from hermes_sandboxed_acp.turns.terminal_command import terminal_env

KEY = "mk-0123456789abcdef"


def shown(output):
    data = output if isinstance(output, bytes) else output.encode()
    whole, bytewise = OutputFilter(Redactor()), OutputFilter(Redactor())
    text = whole.feed(data)
    assert text == "".join(bytewise.feed(bytes([byte])) for byte in data)
    return text


@pytest.mark.parametrize(
    "output",
    [
        "text, \u6f22\u5b57 and \U0001f600\a\b\t\r\n",
        "\x1b[m\x1b[01;34m\x1b[38;5;200;48;2;1;2;3m\x1b[4:3m\x1b[58:2::1:2:3m",
        "\x1b[H\x1b[10;20H\x1b[2J\x1b[K\x1b[3A\x1b[2L\x1b[5b\x1b7\x1b8\x1bM\x1b[2;20r",
        "\x1b[?1049h\x1b[?25l\x1b[?2004h\x1b[?1006h\x1b=\x1b[6 q\x1b[?1049l",
        "\x1b[6n\x1b[c\x1b[>c\x1b[?u\x1b]10;?\x07\x1b]11;?\x1b\\",
        "\x1b[>4;2m\x1b[>1u\x1b[<u",
    ],
)
def test_what_programs_draw_with_passes_unchanged(output):
    assert shown(output) == output


DROPPED = {
    "write the clipboard": "\x1b]52;c;eA==\x07",
    "read the clipboard": "\x1b]52;c;?\x1b\\",
    "kitty's clipboard": "\x1b]5522;type=read;dGV4dA==\x1b\\",
    "a link": "\x1b]8;;https://a.example\x1b\\",
    "iTerm2's files and links": "\x1b]1337;OpenURL=:eA==\x07",
    "the working folder": "\x1b]7;file://a.example/\x07",
    "a notification": "\x1b]9;text\x07\x1b]777;notify;a;b\x07",
    "set and report the title": "\x1b]2;id\x07\x1b[21t\x1b[20t\x1bkid\x1b\\",
    "move or size the window": "\x1b[3;0;0t\x1b[8;1;1t\x1b[?3h",
    "set a colour": "\x1b]11;#123456\x07\x1b]4;1;red\x07\x1b]10;?;red\x07",
    "ask for a chosen colour or font": "\x1b]4;123;?\x07\x1b]50;?\x07",
    "DECRQSS": "\x1bP$qid\x1b\\",
    "XTGETTCAP": "\x1bP+q6964\x1b\\",
    "DECRQM": "\x1b[?1234$p\x1b[4$p",
    "a checksum of the screen": "\x1b[1;1;1;1;1;1*y",
    "the answerback, and the old identification": "\x05\x1bZ",
    "reports that come later": "\x1b[?2031h\x1b[?2048h\x1b[?1001h\x1b[1;1;1;1;1T",
    "kitty's graphics, which read files": "\x1b_Gt=f;L2V0Yw==\x1b\\",
    "sixels and defined keys": "\x1bPq#0~\x1b\\\x1bP0;0|17/6964\x1b\\",
    "the printer": "\x1b[5i\x1b[i",
    "another encoding": "\x1b%@\x1b G\x1b[11m\x1b[1;12m\x1b[?2l",
    "erase the history": "\x1b[3J",
    "the Linux console's settings": "\x1b[12;2]",
    "through tmux": "\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\",
    "through screen": "\x1bP\x1b]52;c;eA==\x07\x1b\\",
    "tmux's control mode": "\x1bP1000p\x1b\\",
    "much work": "\x1b[99999999b\x1b[99999L\x1b[" + "1;" * 5000 + "m",
    "ZMODEM's start": "\x18",
}


@pytest.mark.parametrize("name", DROPPED)
def test_sequences_that_reach_beyond_the_screen_are_dropped(name):
    assert shown(f"a{DROPPED[name]}z") == "az"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b"\x9b21t\x9d2;x\x9c", "\ufffd21t\ufffd2;x\ufffd"),
        ("\x9b21t\x9d2;x\x9c\x90$qm", "21t2;x$qm"),
        (b"\xc0\x9b[21t", "\ufffd\ufffd[21t"),
        ("\x1b[2\x001t", "1t"),
        ("\x1b[2\n1t", "\n1t"),
        ("\x1b\x7f]52;c;eA==\x07", "]52;c;eA==\x07"),
        ("\x1b\x1b[21t[21t", "[21t"),
        ("\x1b[21\x1b[mt", "\x1b[mt"),
        ("\x1b]52;c;never closed\nnext line", "\nnext line"),
        ("\x1b]11;?\x1b[1m", "\x1b[1m"),
        ("\x1b[?25;1001;1000h", "\x1b[?25h\x1b[?1000h"),
        ("\x1b(0lqk\x1b(Bq\x1b)0\x0ex\x0fx", "┌─┐q│x"),
    ],
)
def test_a_disguised_or_broken_sequence_is_at_most_text(output, expected):
    assert shown(output) == expected


def test_a_string_without_end_takes_no_memory():
    output = OutputFilter(Redactor())
    assert output.feed(b"\x1b]52;c;") + "".join(output.feed(b"A" * 65536) for _ in range(50)) == ""
    assert len(output._unfinished) < 300


def test_the_status_question_is_answered_by_us():
    output = OutputFilter(Redactor())
    assert (output.feed(b"\x1b[5n"), output.take_answers()) == ("", b"\x1b[0n")
    assert not output.expects_answers and output.take_answers() == b""


def test_undo_names_only_what_was_changed_and_redo_brings_it_back():
    output = OutputFilter(Redactor())
    assert output.modes.undo() == "\x1b[0m"
    output.feed(b"\x1b[>1u\x1b[?47h\x1b[>3u\x1b[=8;2u\x1b[?1003h\x1b[?25l\x1b[2;9r\x1b[>4;2m")
    assert output.modes.undo() == (
        "\x1b[<u\x1b[?1049l\x1b[<u\x1b[?25h\x1b[?1003l\x1b7\x1b[r\x1b8\x1b[>4m\x1b[0m"
    )
    assert output.modes.redo() == (
        "\x1b[>1u\x1b[?1049h\x1b[>11u\x1b[?1003h\x1b[?25l\x1b7\x1b[2;9r\x1b8\x1b[>4;2m"
    )


def test_margins_that_were_set_for_another_size_do_not_come_back():
    output = OutputFilter(Redactor())
    output.feed(b"\x1b[1;24r")
    output.modes.resized()
    assert output.modes.redo() == "\x1b7\x1b[r\x1b8"


def test_the_keyboard_flags_of_the_users_shell_are_out_of_reach():
    assert shown("\x1b[<9u\x1b[=1u\x1b[<9u") == "\x1b[>1u\x1b[<u"
    flood = shown("\x1b[>1u" * 100)
    assert flood.count("\x1b[>") - flood.count("\x1b[<") == 8


def test_a_full_reset_takes_back_only_the_programs_own_changes():
    assert shown("\x1b[?25l\x1bc") == "\x1b[?25l\x1b[?25h\x1b[0m\x1b[H\x1b[2J"


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([f"={KEY[:9]}", f"{KEY[9:]}\r\n"], "=[REDACTED]\r\n"),
        ([f"{KEY[:9]}\x1b]2;x\x07\x00{KEY[9:]}"], "[REDACTED]"),
        ([f"{KEY[:5]}\x1b[1m{KEY[5:]}"], f"{KEY[:5]}\x1b[1m[REDACTED]"),
        ([f"\x1b[1{KEY}"], f"\x1b[1{KEY}"),  # Its `m` ends the sequence, which must stay whole.
    ],
)
def test_a_known_key_is_masked_in_text(chunks, expected):
    output = OutputFilter(Redactor([KEY]))
    assert "".join(output.feed(chunk.encode()) for chunk in chunks) == expected


@pytest.mark.parametrize(
    "key", [b"\x1d", b"\x1b[27;5;93~", b"\x1b[93;5u", b"\x1b[93;133:1u", b"\x1b[53::93;5u"]
)
def test_our_key_is_found_in_every_encoding_that_a_program_can_choose(key):
    assert split_at_attention_key(b"a" + key + b"z") == (b"a", key, b"z")


@pytest.mark.parametrize(
    "typed", [b"]", b"\x1b[93u", b"\x1b[93;5:3u", b"\x1b[930;5u", b"\x1b[93;5R"]
)
def test_other_keys_and_answers_are_not_taken_for_ours(typed):
    assert split_at_attention_key(typed) == (typed, b"", b"")


def test_the_terminal_gets_a_name_that_images_know():
    assert terminal_env({"TERM": "xterm-kitty", "COLORTERM": "24bit", "OTHER": "x"}) == {
        "TERM": "xterm-256color",
        "COLORTERM": "truecolor",
    }
    assert terminal_env({"TERM": "tmux-256color"}) == {"TERM": "screen-256color"}
