"""Reads one YAML file, refusing what could silently drop a policy."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import UsageError

MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key. PyYAML would keep the last, and so lose an earlier `deny` list."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        written_here = {id(key) for key, _ in node.value}
        # This puts the keys that `<<` merges in before the block's own.
        self.flatten_mapping(node)
        earlier: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            first_key, first_value = earlier.get(key.value, (None, None))
            # To override a merged scalar is what `<<` is for. To override a merged block would
            # lose its lists.
            may_override = id(first_key) not in written_here and isinstance(
                first_value, yaml.ScalarNode
            )
            if first_key and not may_override:
                problem = (
                    f"the key `{key.value}` appears twice, and the second would replace the first"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            earlier[key.value] = key, value
        return super().construct_mapping(node, deep)


# Scalars stay as they were typed, since each key knows its own type. YAML 1.1 would make False of
# `off`, 1.1 of `1.10`, and a number in base 60 of `10:22`.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class _PlainLoader(_Loader):
    """For other people's files. Aliases can blow a few lines up to fill the memory."""

    def fetch_alias(self) -> None:
        problem = "a value starts with `*`, and this file may have no aliases"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())


def read_document(path: Path) -> dict[Any, Any]:
    """The file's top-level block. Every failure names the file, the cause and a remedy."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            "bad_config", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    if len(content) > MAX_BYTES:
        raise UsageError(
            "bad_config", f"{path} is larger than 1 MiB.", "Check that it is the config file."
        )
    return parse_document(content, str(path))


def parse_document(content: bytes, path: str, *, aliases: bool = True) -> dict[Any, Any]:
    """`read_document` for content that has been read. `path` is only named in errors."""
    try:
        document = yaml.load(content, _Loader if aliases else _PlainLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = (
            "Correct the YAML. Indent with spaces, "
            "and put quotes around a value that starts with `*`."
        )
        if "\N{NO-BREAK SPACE}".encode() in content:
            remedy = (
                "It holds no-break spaces, as text copied from a page does. "
                "Retype them as plain spaces."
            )
        raise UsageError("bad_config", f"{path}{line}: {error.problem}.", remedy) from None
    except (yaml.YAMLError, RecursionError, ValueError, TypeError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(
            "bad_config", f"{path} is not plain YAML: {cause}.", "Save it as UTF-8, with no tags."
        ) from None
    if not isinstance(document, dict | None):
        raise UsageError(
            "bad_config", f"{path} holds no `key: value` pairs.", "Start it with `acp_sandbox:`."
        )
    return document or {}
