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
from ..files import nofollow, private_tidying, staging, trash
from ..files.changes import review_store
from ..files.git import history_store, private_pool
from ..files.undo import tidying
from ..files.undo.store import MAX_AGE_DAYS
from ..report import escaping
from ..report.audit_log import prune_logs
from ..report.work_done import counted
from ..state import state_home
from ..turns import conversation_store
from .options import ConfigSource, config_options
from .output import say
from .ps import agent_option

# `--all` removes these folders of our state. It spares `audit`, which bounds itself,
# `hermes-workspaces` and `reviews`, which hold work, and `hidden`, which keeps files hidden.
_REPLACEABLE = ("logins", "sessions", "models", "etc", "compiled")
_GIT_STORES = ("history", "git-private", "git-refused")
_MOST_LISTED = 10


@click.command("prune")
@config_options
@agent_option
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also our images, caches, dependency copies, saved sessions, logins, and undo's records.",
)
@click.option(
    "--caches", is_flag=True, help="Also the caches and the kept copy of every idle workspace."
)
@click.option("--reviews", is_flag=True, help="Also every pending review. Its work is lost.")
def command(
    config: ConfigSource, agent: str | None, everything: bool, caches: bool, reviews: bool
) -> None:
    """Remove orphaned sandboxes and expired state.

    It also shows what is kept for each workspace.
    """
    settings = config.load(agent=agent)
    unreachable = None
    try:
        running = asyncio.run(_sweep(settings.container, volumes=caches or everything))
    except StartError as error:  # Logins must be removable after the engine is uninstalled.
        running, unreachable = [], error
    prune_logs()
    if count := conversation_store.prune():
        _removed(counted(count, "old conversation"))
    shutil.rmtree(state_home() / trash.FOLDER, ignore_errors=True)
    for kind in (staging.STAGING, staging.ROOMS):
        staging.sweep(kind)
    cap = settings.container.limits.kept
    _prune_private(cap, caches=caches, everything=everything and not running)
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
            nofollow.remove_tree(folder.parent.resolve() / folder.name)
            _removed(str(folder))
    if unreachable:
        raise unreachable
    if everything and settings.container.engine != "kubernetes":
        _remove_images(settings.container.engine)
    if everything and review_store.pending():
        say("Pending reviews were kept; --reviews removes them.")


def _prune_private(cap: int, *, caches: bool, everything: bool) -> None:
    """The caches and dependency copies. Those of a running sandbox are spared."""
    stores = private_tidying.measured_stores()
    freed = []
    for store in stores:
        whole = everything or bool(store.workspace and _is_gone(store.workspace))
        if (whole or caches) and (one := private_tidying.evict(store, dependencies=whole)):
            freed.append(one)
    for one in (*freed, *private_tidying.keep_within(stores, cap)):
        if one.size:
            _removed(f"{one.description} ({_amount(one.size)})")
    sizes = [(store.caches + store.dependencies, store) for store in stores]
    if not (total := sum(size for size, _ in sizes)):
        return
    say(
        f"{_amount(total)} is kept for workspaces, of {_amount(cap)} (limits.kept); "
        "--caches removes the caches, and --all the dependency copies too."
    )
    for size, store in sorted(sizes, key=lambda pair: -pair[0])[:_MOST_LISTED]:
        parts = {"caches": store.caches, "dependency copies": store.dependencies}
        held = ", ".join(f"{_amount(part)} of {what}" for what, part in parts.items() if part)
        if size:
            say(f"  {escaping.line(store.name)}: {held}")


def _is_gone(workspace: str) -> bool:
    """If the folder above it is missing too, its disk may only be unmounted."""
    return not os.path.lexists(workspace) and bool(nofollow.names_in(Path(workspace).parent))


def _prune_stores(*, everything: bool) -> None:
    """Each store spares what a live run uses, and work that has not been collected."""
    if count := private_pool.prune(everything):
        _removed(counted(count, "private git folder"))
    if count := history_store.prune(everything):
        _removed(f"the copied history of {counted(count, 'project')}")
    if size := private_tidying.size_of(*(state_home() / name for name in _GIT_STORES)):
        say(
            f"{_amount(size)} is kept for git, for {history_store.MAX_UNUSED_DAYS} days after "
            "its last use; --all removes what holds no work."
        )
    freed, kept = tidying.prune(everything=everything)
    if freed:
        _removed(f"{_amount(freed)} of what was kept for undo")
    if kept and not everything:
        say(
            f"{_amount(kept)} is kept for undo; --all removes it. Each folder keeps "
            f"{_amount(tidying.MAX_STORE_BYTES)} at most, for {MAX_AGE_DAYS} days."
        )


def _amount(size: int) -> str:
    if size >= 1 << 30:
        return f"{size / 2**30:,.1f} GiB"
    return f"{max(size / 2**20, 0.1):,.1f} MiB"


async def _sweep(settings: ContainerSettings, *, volumes: bool) -> list[Listing]:
    """Removes the orphans, and returns this machine's sandboxes that remain."""
    engine = open_engine(settings)
    try:
        for name in (*await engine.sweep(), *await engine.sweep_volumes(everything=volumes)):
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


def _removed(what: str) -> None:
    click.echo(escaping.line(f"Removed {what}"))
