"""Reads one YAML file, refusing what could silently drop a policy."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import UsageError

MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = {id(key) for key, _ in node.value}
        self.flatten_mapping(node)  # puts what `<<` brings in first
        earlier: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            first_key, first_value = earlier.get(key.value, (None, None))
            # Overriding a merged scalar is what `<<` is for; overriding a block would lose its lists.
            if first_key and (id(first_key) in own or not isinstance(first_value, yaml.ScalarNode)):
                problem = (
                    f"the key `{key.value}` appears twice, and the second would replace the first"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            earlier[key.value] = key, value
        return super().construct_mapping(node, deep)


# Scalars stay as typed, since each key knows its own type: YAML 1.1 would make False of `off`, 1.1 of `1.10`,
# and a number in base 60 of `10:22`.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_document(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(
                "bad_config", f"{path} is larger than 1 MiB.", "Check that it is the config file."
            )
        document = yaml.load(content, _Loader)
    except OSError as error:
        raise UsageError(
            "bad_config", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Correct the YAML. Indent with spaces, and put quotes around a value that starts with `*`."
        if "\N{NO-BREAK SPACE}".encode() in content:
            remedy = "It holds no-break spaces, as text copied from a page does. Retype them as plain spaces."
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
