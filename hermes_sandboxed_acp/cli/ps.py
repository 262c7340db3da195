"""`acp-sandbox ps`: the sandboxes on the engine."""

import asyncio
import json

import click

from ..config.schema import ContainerSettings
from ..engines.base import LABEL, Listing
from ..engines.choice import open_engine
from .options import ConfigSource, config_options
from .table import print_table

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
    print_table([name.removesuffix("_id") for name in _COLUMNS], rows)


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
