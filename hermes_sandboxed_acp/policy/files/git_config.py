"""Reads git's config format, and writes a config that holds only harmless keys.

A repository's config can hold a token, and can name programs that git then runs. So neither the
agent nor the git that we run on the host is given the real one. We parse it ourselves, because
asking git to would mean running git on a file that the agent may have written.
"""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

# Git cannot read a repository without these.
FORMAT_KEYS = frozenset(
    {"core.repositoryformatversion", "extensions.objectformat", "extensions.refstorage"}
)

# None of these names a program or a file, holds a token or asks for a signature. A `*` stands for
# any subsection.
_PREFERENCES_BY_SECTION = {
    "user": "name email",
    "author": "name email",
    "committer": "name email",
    "core": "filemode ignorecase symlinks precomposeunicode trustctime checkstat autocrlf eol "
    "safecrlf checkroundtripencoding whitespace commentchar quotepath abbrev",
    "i18n": "commitencoding logoutputencoding",
    "init": "defaultbranch",
    "apply": "whitespace ignorewhitespace",
    "branch": "autosetupmerge autosetuprebase sort",
    "checkout": "defaultremote guess",
    "clean": "requireforce",
    "commit": "cleanup",
    "diff": "algorithm context ignoresubmodules indentheuristic interhunkcontext renamelimit "
    "renames submodule",
    "diff.*": "binary wordregex xfuncname",
    "fetch": "prune",
    "log": "follow mailmap",
    "merge": "autostash conflictstyle directoryrenames ff log renamelimit renames renormalize",
    "pull": "ff rebase",
    "push": "autosetupremote default",
    "rebase": "autosquash autostash forkpoint missingcommitscheck rebasemerges updaterefs",
    "rerere": "autoupdate enabled",
    "status": "renames showuntrackedfiles",
    "tag": "sort",
}
PREFERENCES = frozenset(
    f"{section}.{key}" for section, keys in _PREFERENCES_BY_SECTION.items() for key in keys.split()
)

# These describe one repository, so they are not taken from the user's global config.
REPOSITORY_KEYS = FORMAT_KEYS | {
    "extensions.partialclone",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "branch.*.remote",
    "branch.*.merge",
    "branch.*.rebase",
    "remote.*.url",
    "remote.*.fetch",
    "remote.*.promisor",
    "remote.*.partialclonefilter",
    "submodule.active",
    "submodule.*.active",
    "submodule.*.ignore",
    "submodule.*.url",
}

_ALLOWED = PREFERENCES | REPOSITORY_KEYS

_TOKEN = (
    # A heading is `[section]` or `[section "subsection"]`.
    r'\[(?P<section>[\w.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]'
    # A setting is a key, and perhaps a value made of quoted parts, escapes and plain characters.
    r"|(?P<key>[A-Za-z][\w-]*+)[ \t]*+"
    r'(?:=(?P<value>(?:"(?:[^"\\\n]|\\[\s\S])*+"|\\[\s\S]|[^"\\\n#;])*+))?'
    # White space is skipped, and so is the rest of a line that is a comment or makes no sense.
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
        """The name in the form that `_ALLOWED` uses, such as `remote.*.url`."""
        separator = "." if self.subsection is None else ".*."
        return f"{self.section}{separator}{self.key}"


def parse(text: str) -> Iterator[Setting]:
    """Each setting in `text`. An include is a setting like any other, and is not followed."""
    section, subsection = "", None
    for token in re.finditer(_TOKEN, text.removeprefix("\ufeff").replace("\r\n", "\n")):
        if token["section"]:
            # `[section.subsection]` is an older spelling, which git still reads.
            section, _, dotted = token["section"].lower().partition(".")
            quoted = token["subsection"]
            subsection = (dotted or None) if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
        elif token["key"]:
            value = "true" if token["value"] is None else _unquoted(token["value"].strip(" \t"))
            yield Setting(section, subsection, token["key"].lower(), value)


def sanitised(text: str, allowed: Iterable[str] = _ALLOWED) -> str:
    """A new config for a repository, with the allowed keys of `text`."""
    names = frozenset(allowed)
    return "[core]\n\tbare = false\n" + written(s for s in parse(text) if s.name in names)


def written(settings: Iterable[Setting]) -> str:
    """A config with these settings, and with no credentials in their URLs.

    No line is copied. Each value is quoted afresh, so a value that git would parse differently
    from us still cannot become a key.
    """
    lines = []
    for setting in settings:
        heading = setting.section
        if setting.subsection is not None:
            heading += f" {_quoted(setting.subsection)}"
        value = _quoted(_without_credentials(setting.value))
        lines.append(f"[{heading}]\n\t{setting.key} = {value}\n")
    return "".join(lines)


def glob_matches(pattern: str, text: str, *, ignore_case: bool = False) -> bool:
    """As in the condition of an `includeIf`, where only `**` crosses a slash.

    >>> glob_matches("**/work/**", "/home/ada/work/app/.git")
    True
    """
    wanted, parts = pattern.split("/"), text.split("/")
    if ignore_case:
        wanted, parts = pattern.lower().split("/"), text.lower().split("/")
    matched = {0}  # each number of parts that the pattern so far can stand for
    for glob in wanted:
        if glob == "**":
            matched = set(range(min(matched, default=len(parts) + 1), len(parts) + 1))
        else:
            matched = {n + 1 for n in matched if n < len(parts) and fnmatchcase(parts[n], glob)}
    return len(parts) in matched


def pattern_for(path: str) -> str:
    """A gitignore or gitattributes pattern that matches this path.

    The two files have no common way to write white space, so `?` stands in for it.
    """
    escaped = re.sub(r"([\\*?\[])", r"\\\1", path)
    return "/" + re.sub(r"[ \t\r\n]", "?", escaped)


def _without_credentials(value: str) -> str:
    """A remote's URL may carry a token before its host or in its query."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", value) if "://" in value else value


def _unquoted(value: str) -> str:
    """Drops the quotation marks, and resolves each backslash escape."""
    return re.sub(r'\\([\s\S])|"', lambda found: _ESCAPES.get(found[1], found[1] or ""), value)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
