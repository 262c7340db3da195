"""Reads git's config format, and keeps the keys that neither name a program nor hold a credential."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FORMAT_KEYS = frozenset(
    {"core.repositoryformatversion", "extensions.objectformat", "extensions.refstorage"}
)

_ALLOWED = FORMAT_KEYS | {
    *(
        "core.filemode",
        "core.ignorecase",
        "core.symlinks",
        "core.precomposeunicode",
        "core.autocrlf",
        "core.eol",
    ),
    *(
        "core.sparsecheckout",
        "core.sparsecheckoutcone",
        "core.quotepath",
        "core.abbrev",
        "index.sparse",
    ),
    *("user.name", "user.email", "diff.renames", "diff.algorithm", "status.showuntrackedfiles"),
    *("branch.*.remote", "branch.*.merge", "remote.*.url", "remote.*.fetch"),
    *("submodule.active", "submodule.*.active", "submodule.*.ignore", "submodule.*.url"),
}

_TOKEN = (
    r'\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]'
    r'|(?P<key>[A-Za-z][\w-]*+)[ \t]*+(?:=(?P<value>(?:"(?:[^"\\\n]|\\[\s\S])*+"|\\[\s\S]|[^"\\\n#;])*+))?'
    r"|\s+|[^\n]+"
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Setting(NamedTuple):
    section: str
    subsection: str | None
    key: str
    value: str

    @property
    def name(self) -> str:
        return (
            f"{self.section}.{self.key}"
            if self.subsection is None
            else f"{self.section}.*.{self.key}"
        )


def parse(text: str) -> Iterator[Setting]:
    """Includes are reported, not followed."""
    section, subsection = "", None
    for token in re.finditer(_TOKEN, text.removeprefix("\ufeff").replace("\r\n", "\n")):
        if token["section"]:
            section, _, dotted = token["section"].lower().partition(".")
            quoted = token["subsection"]
            subsection = (dotted or None) if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
        elif token["key"]:
            value = "true" if token["value"] is None else token["value"].strip(" \t")
            value = re.sub(
                r'\\([\s\S])|"', lambda found: _ESCAPES.get(found[1], found[1] or ""), value
            )
            yield Setting(section, subsection, token["key"].lower(), value)


def sanitised(text: str, allowed: Iterable[str] = _ALLOWED) -> str:
    """A config of its own, written afresh from the allowed keys of `text`."""
    names, lines = frozenset(allowed), ["[core]\n\tbare = false\n"]
    for setting in parse(text):
        if setting.name in names:
            # A remote is a name or an address, and an address may carry a token.
            value = (
                re.sub(r"(?<=://)[^/]*@|[?#].*", "", setting.value)
                if "://" in setting.value
                else setting.value
            )
            heading = setting.section + (
                "" if setting.subsection is None else f" {_quoted(setting.subsection)}"
            )
            lines.append(f"[{heading}]\n\t{setting.key} = {_quoted(value)}\n")
    return "".join(lines)


def pattern_for(path: str) -> str:
    """A gitignore or gitattributes pattern for this path alone. `?` stands in for what neither file can spell."""
    escaped = re.sub(r"([\\*?\[])", r"\\\1", path)
    return "/" + re.sub(r"[ \t\r\n]", "?", escaped)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
