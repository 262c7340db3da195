"""`acp-sandbox prune`: remove orphaned sandboxes, and on request our images and stored state."""

import asyncio
import os
import shutil
from pathlib import Path

import click

from ..config.schema import ContainerSettings
from ..engines.base import Listing
from ..engines.choice import open_engine
from ..engines.owner import is_from_this_machine
from ..errors import SandboxError, StartError
from ..files.changes import review_store
from ..files.git import history_store, private_pool
from ..files.staging import Staging
from ..files.undo import tidying
from ..report import escaping
from ..report.audit_log import prune_logs
from ..report.work_done import counted
from ..state import state_home
from .options import ConfigSource, config_options
from .output import say
from .ps import agent_option

# `--all` removes these folders of our state. It spares `audit`, which bounds itself,
# `hermes-workspaces` and `reviews`, which hold work, and `hidden`, which keeps files hidden.
_REPLACEABLE = ("private", "logins", "sessions", "models", "etc")


@click.command("prune")
@config_options
@agent_option
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also our images, private folders, saved sessions, logins, and all kept for undo.",
)
@click.option("--reviews", is_flag=True, help="Also every pending review. Its work is lost.")
def command(config: ConfigSource, agent: str | None, everything: bool, reviews: bool) -> None:
    """Remove orphaned sandboxes, and state that has expired."""
    settings = config.load(agent=agent)
    unreachable = None
    try:
        running = asyncio.run(_sweep(settings.container))
    except StartError as error:  # Logins must be removable after the engine is uninstalled.
        running, unreachable = [], error
    prune_logs()
    Staging().close()  # Making a staging folder removes those of dead owners.
    _prune_stores(everything=everything and not running)
    if running and (everything or reviews):
        names = ", ".join(listing.name for listing in running)
        cause = f"Sandboxes of this machine are still running: {names}."
        raise SandboxError(
            "sandboxes_running", cause, "End them first; `acp-sandbox ps` shows their folders."
        )
    folders = [state_home() / name for name in _REPLACEABLE] if everything else []
    if reviews:
        folders += review_store.stores()
    for folder in folders:
        if folder.exists():
            _remove_tree(folder)
            _removed(str(folder))
    if unreachable:
        raise unreachable
    if everything and settings.container.engine != "kubernetes":
        _remove_images(settings.container.engine)
    if everything and review_store.pending():
        say("Pending reviews were kept; --reviews removes them.")


def _prune_stores(*, everything: bool) -> None:
    """Each store spares what a live run uses, and work that has not been collected."""
    if count := private_pool.prune(everything):
        _removed(counted(count, "private git folder"))
    if count := history_store.prune(everything):
        _removed(f"the copied history of {counted(count, 'project')}")
    freed, kept = tidying.prune(everything=everything)
    if freed:
        _removed(f"{_mebibytes(freed)} of what was kept for undo")
    if kept and not everything:
        say(f"{_mebibytes(kept)} is kept for undo; --all removes it.")


def _mebibytes(size: int) -> str:
    return f"{max(size / 2**20, 0.1):,.1f} MiB"


async def _sweep(settings: ContainerSettings) -> list[Listing]:
    """Removes the orphans, and returns this machine's sandboxes that remain."""
    engine = open_engine(settings)
    try:
        for name in await engine.sweep():
            _removed(name)
        return [
            listing for listing in await engine.containers() if is_from_this_machine(listing.labels)
        ]
    finally:
        await engine.close()


def _remove_images(engine: str) -> None:
    from ..engines.docker.images import remove_images

    for tag, obstacle in remove_images(engine):
        if obstacle:
            say(f"Kept {tag}: {obstacle}")
        else:
            _removed(tag)


def _remove_tree(folder: Path) -> None:
    """Agents leave folders that their owner cannot list or change, as Go's module cache does."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder)


def _removed(what: str) -> None:
    click.echo(escaping.line(f"Removed {what}"))
