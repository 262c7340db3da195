"""`acp-sandbox ps`: the sandboxes on the engine."""

import asyncio
import json

import click

from ..config.schema import ContainerSettings
from ..engines.base import LABEL, Listing
from ..engines.choice import open_engine
from ..report import escaping
from .options import ConfigSource, config_options

_COLUMNS = ("run_id", "state", "agent", "name", "workspace")

agent_option = click.option(
    "--agent", metavar="NAME", help="Use the engine that this agent is configured for."
)


@click.command("ps")
@config_options
@agent_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(config: ConfigSource, agent: str | None, as_json: bool) -> None:
    """List the sandboxes on the engine, whoever started them."""
    listings = asyncio.run(_listings(config.load(agent=agent).container))
    rows = sorted(map(_row, listings))
    if as_json:
        listed = {"format": 1, "sandboxes": [dict(zip(_COLUMNS, row, strict=True)) for row in rows]}
        # A CI runner would take `##[...]` in a label for a command, so it is escaped.
        click.echo(json.dumps(listed).replace("##", "#\\u0023"))
        return
    table = [[name.removesuffix("_id").upper() for name in _COLUMNS]]
    # Labels hold folder names, which may hold terminal escape codes.
    table += [[escaping.line(cell) or "-" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


async def _listings(settings: ContainerSettings) -> list[Listing]:
    engine = open_engine(settings)
    try:
        return await engine.containers()
    finally:
        await engine.close()


def _row(listing: Listing) -> tuple[str, ...]:
    run, agent, workspace = (
        listing.labels.get(f"{LABEL}{key}", "") for key in ("", ".agent", ".workspace")
    )
    return run, listing.state, agent, listing.name, workspace
