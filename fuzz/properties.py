"""What must hold of each parser that we wrote, for any bytes. `run.py` and the tests run these."""

import contextlib
import json
import re
import runpy
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hermes_sandboxed_acp.channel import frames
from hermes_sandboxed_acp.policy.commands import shell_lines, tool_calls
from hermes_sandboxed_acp.policy.network import client_hello, hosts
from hermes_sandboxed_acp.policy.network.decision import Allow, Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor, restore
from hermes_sandboxed_acp.report import escaping


def _text(data):
    return data.decode(errors="surrogateescape")


def _pieces(data):
    size = len(data) % 7 + 1
    return [data[start : start + size] for start in range(0, len(data), size)]


def check_frames(data):
    """Frames do not depend on how the bytes arrive, and encode back to those bytes."""

    def decoded(chunks):
        decoder, found = frames.Decoder(), []
        with contextlib.suppress(frames.FrameError):
            for chunk in chunks:
                for frame in decoder.feed(chunk):
                    found.append(frame)
        return found

    whole = decoded([data])
    assert whole == decoded(_pieces(data))
    assert data.startswith(b"".join(frames.encode(*frame) for frame in whole))
    return bool(whole)


def check_tool_calls(data):
    """Streaming reads what one pass reads, and only a forwarded tool comes out, as strict JSON."""
    whole, stream = tool_calls.parse(text := _text(data)), tool_calls.StreamParser()
    prose = "".join(map(stream.feed, _pieces(text)))
    rest = stream.finish()
    assert (prose + rest.text, rest.calls) == (whole.text, whole.calls)
    forwarding = tool_calls.Forwarding(
        ["memory"], ["memory", "terminal", "tool_call"], role="agent", inline_shell=False
    )
    for call in whole.calls:
        for outcome in forwarding.decide(call):
            if isinstance(outcome, tool_calls.Call):
                assert outcome.name == "memory"
                json.dumps(outcome.arguments)
    return bool(whole.calls)


def check_hosts(data):
    """No spelling gets past the lists, a rule has one spelling, and no name is an address."""
    policy = EgressPolicy(["*.corp.example"], ["admin.corp.example"])
    decision = policy.decide(Attempt(_text(data), 443))
    if isinstance(decision, Allow):
        target = decision.target
        assert re.fullmatch(r"([a-z0-9_-]+\.)+corp\.example", target.host) and target.port == 443
        assert target.host != "admin.corp.example"
    try:
        rule = hosts.parse_rule(_text(data))
    except ValueError:
        return False
    assert hosts.parse_rule(str(rule)) == rule
    if not hosts.is_address(rule.host):
        with contextlib.suppress(OSError):
            socket.inet_aton(rule.host)  # parses only; nothing is looked up
            raise AssertionError(f"{rule.host} is an address to the C library")
    return True


def check_client_hello(data):
    """A ClientHello passes only if it holds the allowed name, however the bytes arrive."""

    def passes(chunks):
        reader = client_hello.ClientHelloReader()
        with contextlib.suppress(ValueError):
            for chunk in chunks:
                names = reader.feed(chunk)
                if names is not None:
                    attempt = Attempt("a.example:443", server_names=names)
                    return isinstance(EgressPolicy(["a.example"]).decide(attempt), Allow)
        return False

    assert client_hello.protocol_of(data[: len(data) // 2]) in (
        None,
        client_hello.protocol_of(data),
    )
    passed = passes([data])
    assert passed == passes(_pieces(data))
    if passed:
        rest, message = data, b""
        while rest:
            end = 5 + int.from_bytes(rest[3:5])
            rest, message = rest[end:], message + rest[5:end]
        assert re.search(rb"(?i)a.{1,3}example", message)
    return passed


def check_redaction(data):
    """A known value never survives; masking keeps the lines and can be undone."""
    redactor, text = Redactor(["open-sesame"]), _text(data)
    masked, stand_ins = redactor.mask(text)
    assert "open-sesame" not in masked + " " + redactor.redact(text)
    assert restore(masked, stand_ins) == text
    assert masked.count("\n") == text.count("\n")
    assert bool(stand_ins) == bool(redactor.find(text))
    return bool(stand_ins)


def check_escaping(data):
    """No control code or workflow command is left, in one piece or streamed."""
    stream, shown = escaping.TerminalStream(), escaping.terminal(text := _text(data))
    assert "".join(map(stream.feed, _pieces(text))) + stream.flush() == shown
    assert not re.search(r"(?m)[\0-\x08\x0b-\x1f\x7f-\x9f]|^\s*::|##(vso)?\[", shown)
    return shown != text


def check_shell_lines(data):
    """Outside quotes, a plain line has nothing that expands, redirects or escapes."""
    if plain := shell_lines.parse(text := _text(data)).plain:
        bare = re.sub(r"""'[^']*'|"[^"$`\\]*["]|&&""", "", text)
        assert not re.search(r"""[$`<>(){}*?#&\\'"\r\0]""", bare)
    return bool(plain)


def _hello(name):
    def sized(size, content):
        return len(content).to_bytes(size) + content

    extension = b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name)))
    body = b"\3\3" + bytes(33) + sized(2, b"\x13\1") + b"\1\0" + sized(2, extension)
    return b"\x16\3\1" + sized(2, b"\1" + sized(3, body))


def _call(name, arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>".encode()


class Target(NamedTuple):
    # It raises on a fault, and returns whether the input reached the parser's main job.
    check: Callable[[bytes], bool]
    seeds: list[bytes]


def _targets_beside():
    """Each other file NAME.py in this folder is a target, with its `check_NAME` and `SEEDS`."""
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if path.stem not in ("properties", "run"):
            module = runpy.run_path(str(path))
            yield path.stem, Target(module[f"check_{path.stem}"], module["SEEDS"])


TARGETS = {
    **dict(_targets_beside()),
    "frames": Target(
        check_frames, [frames.encode(kind, 1, b"ab" * (kind % 3)) for kind in frames.Kind]
    ),
    "tool_calls": Target(
        check_tool_calls,
        [
            _call("memory", {"a": "</tool_call>", "b": 1e99}),
            _call("terminal", '{"command": "id"}'),
            _call("tool_call", {"calls": [{"name": "terminal"}, {"function": {"name": "memory"}}]}),
            b'so <tool_call>\n```json\n{"name": "memory"}\n```\n</tool_call> <tool_',
        ],
    ),
    "hosts": Target(
        check_hosts,
        [
            b"a.corp.example",
            b"ADMIN.corp.example.:443",
            b"*.a.test",
            b"https://a.test/",
            b"[::ffff:192.0.2.1]:80",
            b"192.0.2.1",
            b"0xc0.1",
            "bücher。corp.example".encode(),
        ],
    ),
    "client_hello": Target(
        check_client_hello, [_hello(b"a.example"), _hello(b"b.example"), b"GET / HTTP/1.1\r\n"]
    ),
    "redaction": Target(
        check_redaction,
        [
            b"open-sesame",
            b'"token": "' + b"a1B2" * 6 + b'"\n',
            b"sk-" + b"a1B2" * 6,
            b"x://a:b1@c",
            b"x://a:\x1d@c",
            b"PASSWORD=a1b2c3",
            b"-----BEGIN PRIVATE KEY-----\r\n" + b"Ab1/" * 11 + b"\nAA==\n-----END",
            b"eyJabcdefgh.ab.c [REDACTED:",
        ],
    ),
    "escaping": Target(
        check_escaping,
        [b"\n ::a::", b"##[a]", b"##vso[", b"\x1b[0K\r\n", "\u202e\x85\xa0".encode()],
    ),
    "shell_lines": Target(
        check_shell_lines,
        [
            b"git diff 'a b' \"c\"",
            b" && a | b;\n",
            b"a $(b) `c` >d",
            b"sh -c 'a #b'",
            b"a <<B\nB\n",
        ],
    ),
}
