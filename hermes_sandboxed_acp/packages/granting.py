"""Makes the grant for one tool: asks the tool for its indexes, and each index for its files."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import yaml

from ..config.schema import Settings
from ..errors import UsageError
from ..policy.network.index_urls import endpoint_of, origin_of
from ..state import state_folder
from .answer import Answer, FindFiles
from .cargo import ask_cargo
from .file_hosts import Probe
from .go import ask_go
from .grant import Index, PackageGrant
from .host_tools import HostTools, ToolMissing
from .index_client import IndexClient, Unreachable
from .javascript import ask_npm, ask_pnpm, ask_yarn
from .layer import configured
from .maven import ask_maven
from .python import ask_pip, ask_uv

TOOLS: dict[str, Callable[[HostTools], Answer]] = {
    "pip": ask_pip,
    "uv": ask_uv,
    "npm": ask_npm,
    "pnpm": ask_pnpm,
    "yarn": ask_yarn,
    "cargo": ask_cargo,
    "go": ask_go,
    "maven": ask_maven,
}
# The image has all of these, so one that the host lacks can use the index of its kindred tool.
_KINDRED = {"pip": "uv", "uv": "pip", "pnpm": "npm", "yarn": "npm"}


@dataclass
class Findings:
    grant: PackageGrant
    # What the user should know about it, as whole sentences.
    notes: list[str]
    # The indexes that answered, but did not show where their files are.
    silent: list[Index] = field(default_factory=list)


def ask_tool(tool: str, root: Path, environ: Mapping[str, str]) -> Answer:
    """Contacts nothing. `root` is the workspace's real path. Raises UsageError."""
    # Our state is never in a workspace, as the temporary folder may be.
    with tempfile.TemporaryDirectory(dir=state_folder(), prefix=".question-") as folder:
        tools = HostTools(root, Path(folder), environ)
        try:
            answer = _ask_it_or_its_kindred(tool, tools)
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ParseError,
            yaml.YAMLError,
        ):
            # A parser's own words may quote a line with a token in it.
            message = f"Cannot make sense of the settings of {tool}, or of its answer about them."
            remedy = f"Check that {tool} itself works, outside the project."
            raise UsageError("tool_failed", message, remedy) from None
    if not answer.indexes:
        message = " ".join([f"{tool} names no index that can be granted.", *answer.notes])
        raise UsageError("no_index", message, "Allow its host with `acp-sandbox allow HOST`.")
    return answer


def _ask_it_or_its_kindred(tool: str, tools: HostTools) -> Answer:
    try:
        return TOOLS[tool](tools)
    except ToolMissing as missing:
        if tool not in _KINDRED:
            raise
        try:
            answer = TOOLS[_KINDRED[tool]](tools)
        except ToolMissing:
            raise missing from None
    answer.home_files |= answer.stand_in_files.get(tool, {})
    answer.notes.append(f"This machine has no {tool}, so {_KINDRED[tool]} was asked in its place.")
    return answer


async def make_grant(answer: Answer, settings: Settings, files_from: Sequence[str]) -> Findings:
    """Contacts each index. `files_from` are places that the user named. Raises UsageError."""
    pinned = configured(settings, "network.hosts")
    client = IndexClient(settings.network, pinned, answer.tools.environ)
    notes = list(answer.notes)
    silent: list[Index] = []

    async def accepted(url: str) -> bool:
        """A company's DNS may give a public index a dead address, which must not stop the rest."""
        try:
            if address := await client.accept(url):
                notes.append(_private_note(url, address, client))
        except Unreachable as error:
            notes.append(f"{error} If you expect that, pin its name in network.hosts.")
            return False
        return True

    async def with_its_files(index: Index, find_files: FindFiles | None) -> Index:
        probe = Probe(index, client, named)
        try:
            if find_files and not await find_files(probe):
                silent.append(index)
        except Unreachable as error:
            notes.append(f"Installing from {index.url} may fail. {error}")
        return replace(index, places=tuple(probe.places))

    named = tuple([place for place in files_from if await accepted(place)])
    usable = [(index, find) for index, find in answer.indexes.items() if await accepted(index.url)]
    found = await asyncio.gather(*(with_its_files(*each) for each in usable))
    if not (indexes := tuple(index for index in found if index.places)):
        raise UsageError("no_index", " ".join(["No index can be granted.", *notes]))
    grant = PackageGrant(indexes, named, client.pins, answer.home_files, answer.kindred_files)
    notes += _plain_http_notes(grant)
    for path in sorted(grant.home_files.keys() & configured(settings, "home_files").keys()):
        notes.append(f"Your home_files has {path}, which stays. It must name the index itself.")
    return Findings(grant, list(dict.fromkeys(notes)), silent)


def _private_note(url: str, address: str, client: IndexClient) -> str:
    host = endpoint_of(url).host
    if host not in client.pins:
        return f"{host} is a private address."
    return f"{host} is at the private address {address}. If it moves, run this command again."


def _plain_http_notes(grant: PackageGrant) -> list[str]:
    signed = {origin_of(index.url) for index in grant.indexes if index.token}
    return [
        f"{origin} is plain HTTP: anyone on the way can change its packages"
        + (", and read your token." if origin in signed else ".")
        for origin in map(origin_of, grant.places)
        if origin.startswith("http:")
    ]
