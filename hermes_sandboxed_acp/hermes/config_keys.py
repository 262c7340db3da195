"""Rewrites the flags and keys in our messages as a Hermes user has to write them.

Remedies are worded for the command line. Hermes passes no flags, and has our keys in a block of its
own config file:

    Use --mode review.      Use `acp_sandbox.workspace.mode: review`.
    Raise limits.memory.    Raise `acp_sandbox.limits.memory`.
                            These keys are in /home/ann/.hermes/config.yaml.
"""

import functools
import re
from pathlib import Path

from ..config.layers import dotted_keys
from ..config.schema import Sources

# Each flag's key. `{}` takes the flag's value.
FLAGS = {
    "--agent": "agent",
    "--allow": "network.allow: [{}]",
    "--image": "image: {}",
    "--mode": "workspace.mode: {}",
    "--model": "model: {}",
    "--permission": "permission: {}",
    "--publish": "network.publish: [{}]",
    "--read": "workspace.read: [{}]",
    "--repo": "workspace.repo: true",
    "--reveal": "workspace.reveal: [{}]",
    "--include": "workspace.include: [{}]",
    "--timeout": "timeout: {}",
    "--unlisted": "network.unlisted: {}",
    "--workspace": "workspace.path: {}",
}
# What a flag may be followed by: a placeholder, a host or a port, or one of a few choices.
_VALUE = (
    r"[A-Z][A-Z_]+(?::\d+)?\b|'[^'\n]*'|[\w*-]*(?:[.:][\w-]+)+|\d+\b"
    r"|(?:direct|review|readonly|ask|smart|allow|deny)\b"
)
# Code in backticks comes first, so that a flag in a whole command stays as it is.
_NAMED = re.compile(
    rf"`(?P<code>[^`\n]*)`|(?<![\w-])(?P<flag>{'|'.join(FLAGS)})(?![\w-])(?: (?P<value>{_VALUE}))?"
    # A key in the parentheses of a refusal names the rule, and is no remedy.
    r"|(?<= )(?P<bare>[a-z_]+(?:\.[a-z_]+)+)(?![\w/)-]| has )"
)
# Where a message offers both a flag and its key, the key alone is left.
_FLAG_BESIDE_KEY = re.compile(
    r",? pass --allow (?P<host>\S+) or add it to network\.allow"
    r"|--[a-z]+(?: [A-Z]+)? \((?P<key>`[\w.]+`)\)|--[a-z]+,? or (?=`[a-z]+\.)"
    r"|(?<=`) or --read\b|(?<=`) in the config,?"
)
# The start of a refusal's line quotes the agent, whose words must stay as they are.
_REFUSAL = re.compile(r"  (?:connection to|access to|in git:|permission for|tool) .*\)\. ")
_OUR_BLOCK = "acp_sandbox"


@functools.cache
def _keys() -> frozenset[str]:
    keys = set(dotted_keys())
    return frozenset(keys | {key.partition(".")[0] for key in keys})


def with_hermes_keys(text: str, home: Path, sources: Sources | None = None) -> str:
    """`text` with whole keys for its flags and keys, and then the file that they belong in."""
    config_file = home / "config.yaml"
    blocks = {_OUR_BLOCK}

    def whole(setting: str) -> str:
        block = _block_of(setting.partition(":")[0], sources)
        blocks.add(block)
        return f"`{block}.{setting}`"

    def rewritten(found: re.Match[str]) -> str:
        if found["flag"]:
            setting = FLAGS[found["flag"]]
            if found["value"] and "{}" in setting:
                return whole(setting.format(found["value"]))
            key = setting.partition(":")[0] if "{}" in setting else setting
            return " ".join(filter(None, (whole(key), found["value"])))
        setting = found["code"] or found["bare"] or ""
        return whole(setting) if setting.partition(":")[0] in _keys() else found[0]

    lines = []
    for line in text.split("\n"):
        quoted = found[0] if (found := _REFUSAL.match(line)) else ""
        remedy = _FLAG_BESIDE_KEY.sub(_key_alone, line.removeprefix(quoted))
        remedy = remedy.replace("add it to that list", "add it to the list `forwarded_tools`")
        lines.append(quoted + _NAMED.sub(rewritten, remedy))
    text = "\n".join(lines)
    names_a_key = any(f"`{block}." in text for block in blocks)
    if names_a_key and str(config_file) not in text:
        text += f"\nThese keys are in {config_file}."
    return text


def _key_alone(found: re.Match[str]) -> str:
    if found["host"]:
        return f"{' or' if found[0].startswith(',') else ''} add {found['host']} to network.allow"
    return found["key"] or ""


def _block_of(key: str, sources: Sources | None) -> str:
    """The block that has the last word on `key`. Set in another one, it might change nothing."""
    in_file = f"{sources.config_file}: " if sources else ""
    origins = sources.origins.get(key, ()) if sources else ()
    blocks = [source.removeprefix(in_file) for source, _ in origins if source.startswith(in_file)]
    return blocks[-1] if blocks else _OUR_BLOCK
