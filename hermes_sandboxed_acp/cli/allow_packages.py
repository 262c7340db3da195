"""`acp-sandbox allow --packages`: grant a tool's indexes, list the grants, or take them back."""

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence

import click

from ..config import remembered
from ..config.layers import near_miss
from ..errors import UsageError
from ..packages import store
from ..packages.answer import Answer
from ..packages.grant import PackageGrant
from ..packages.granting import TOOLS, Findings, ask_tool, make_grant
from ..policy.network.decision import allowed_endpoints
from ..policy.network.index_urls import endpoint_of, place_below, split_login
from ..report import escaping
from .output import say
from .workspace_options import ChosenWorkspace

_SPELLINGS = {"mvn": "maven", "pip3": "pip", "golang": "go"}


def change(
    workspace: ChosenWorkspace, typed: Sequence[str], files_from: Sequence[str], forget: bool
) -> None:
    """`typed` are the values of `--packages`. Raises UsageError before anything is changed."""
    words = (word for value in typed for word in value.replace(",", " ").split())
    tools = list(dict.fromkeys(map(_tool, words)))
    if not tools or (forget and files_from):
        cause = "--files-from cannot be forgotten alone." if tools else "Name a package manager."
        raise UsageError("bad_usage", cause, f"--packages takes any of: {', '.join(TOOLS)}.")
    if forget:
        _forget(workspace, tools)
    else:
        _grant(workspace, tools, list(map(_place, files_from)))


def listing(workspace: ChosenWorkspace) -> list[str]:
    """A line for each place that a grant lets agents read."""
    grants = store.read(workspace.settings.network.remembered_for)
    return [f"--packages {tool}: {line}" for tool in grants for line in _described(grants[tool])]


def _tool(word: str) -> str:
    tool = _SPELLINGS.get(word.lower(), word.lower())
    if tool not in TOOLS:
        meant = near_miss(tool, TOOLS, 0.7)
        remedy = f"Did you mean `{meant}`?" if meant else f"Choose from: {', '.join(TOOLS)}."
        raise UsageError("bad_usage", f"--packages does not know {word!r}.", remedy)
    return tool


def _place(typed: str) -> str:
    url = typed.strip() if "://" in typed else f"https://{typed.strip()}"
    try:
        if split_login(url)[1]:
            raise ValueError("it has a user name or password")
        return place_below(url.removesuffix("**"))
    except ValueError as error:
        remedy = "Give a host, or the URL of a folder, as in https://files.example/packages."
        raise UsageError("bad_usage", f"--files-from cannot be used: {error}.", remedy) from None


def _grant(workspace: ChosenWorkspace, tools: Sequence[str], files_from: Sequence[str]) -> None:
    answers = {tool: ask_tool(tool, workspace.root, os.environ) for tool in tools}
    earlier, found = store.read([workspace.root]), {}
    for tool, answer in answers.items():
        kept = earlier[tool].files_from if tool in earlier else ()
        found[tool] = _find(workspace, answer, list(dict.fromkeys((*kept, *files_from))))
    for tool, findings in found.items():
        store.write(workspace.root, tool, findings.grant)
        say(f"{tool} may read:")
        for line in (
            *_described(findings.grant),
            *findings.notes,
            *_whole_hosts(workspace, findings.grant),
        ):
            say(f"  {escaping.line(line)}")
    say(f"This holds in {escaping.line(str(workspace.root))}, from the next start of a sandbox.")


def _find(workspace: ChosenWorkspace, answer: Answer, files_from: Sequence[str]) -> Findings:
    """Where an index does not show its files' host, the user is asked, or told how to name it."""
    findings = asyncio.run(make_grant(answer, workspace.settings, files_from))
    if files_from or not findings.silent:
        return findings
    urls = " and ".join(index.url for index in findings.silent)
    doubt = f"Found no package at {urls} that shows where the files are."
    if not _on_a_terminal():
        findings.notes.append(f"{doubt} If they are elsewhere, add --files-from HOST.")
        return findings
    question = f"{doubt}\nIf they are elsewhere, which host or URL? (Enter for none)"
    if typed := click.prompt(question, default="", show_default=False, err=True).strip():
        return _find(workspace, answer, [_place(typed)])
    return findings


def _on_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _forget(workspace: ChosenWorkspace, tools: Sequence[str]) -> None:
    folders = workspace.settings.network.remembered_for
    known = store.read(folders)
    for tool in tools:
        for folder in folders:
            store.forget(folder, tool)
        if tool in known:
            say(f"Forgot --packages {tool}. A sandbox that is running keeps it until it ends.")
        else:
            say(f"--packages {tool} was not remembered here.")


def _described(grant: PackageGrant) -> Iterator[str]:
    """A token is mentioned at its index's first place, which is the index itself."""
    tokens = {index.places[0]: index.token for index in grant.indexes}
    for place in grant.places:
        token = tokens.get(place)
        yield f"{place}, with the token in {token.place}" if token else place


def _whole_hosts(workspace: ChosenWorkspace, grant: PackageGrant) -> Iterator[str]:
    """Nobody should believe that an index is read-only while another entry lets all through."""
    whole = allowed_endpoints(remembered.allowed_now(workspace.settings.network))
    for host in dict.fromkeys(map(endpoint_of, grant.places)):
        if entry := next((entry for entry in whole if entry.covers(host)), None):
            yield f"{entry} is also allowed as a whole host, so uploads to it are not refused."
