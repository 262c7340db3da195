"""`acp-sandbox models`: asks the live agent which models it offers."""

import json
import os

import click

from ..hermes.catalogue import live_models
from ..report import escaping
from .options import Choices, shared_options
from .output import say
from .running import building_if_missing, run_until_signal


@click.command("models")
@shared_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def command(choices: Choices, as_json: bool, argv: tuple[str, ...]) -> None:
    """List the models that the agent offers.

    The agent starts in a sandbox without a workspace, and gets no prompt.
    """
    settings = choices.settings(argv)
    models = run_until_signal(
        building_if_missing(settings, lambda: live_models(settings, os.environ, say))
    )
    if as_json:
        rows = [{"id": model, "name": name} for model, name in models]
        click.echo(json.dumps({"format": 1, "models": rows}))
        return
    for model, name in models:
        click.echo(escaping.line(model if name == model else f"{model}  ({name})"))
    if not models:
        say("The agent lists no models.")
