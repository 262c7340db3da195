"""Model lists, for Hermes' `/model` and for `acp-sandbox models`."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ..errors import SandboxError
from . import model_cache

if TYPE_CHECKING:
    from ..config.schema import Settings

_log = logging.getLogger(__name__)


async def live_models(
    settings: "Settings", environ: Mapping[str, str], show: Callable[[str], None]
) -> list[tuple[str, str]]:
    """Each model's id and name, from a session in a container of its own."""
    import dataclasses

    from ..turns.conversation import Conversation
    from ..turns.run_policy import side_request_policy

    settings = side_request_policy(settings, "hermes").settings
    settings = dataclasses.replace(settings, turns=dataclasses.replace(settings.turns, model=None))
    conversation = Conversation(settings, None, permission="deny", show=show, environ=environ)
    try:
        session = await conversation.new_session()
    finally:
        await conversation.close()
    if settings.profile.agent:
        model_cache.store(settings.profile.agent, [model.id for model in session.models])
    return [(model.id, model.name) for model in session.models]


def model_ids(agent: str, *, refresh: bool) -> list[str] | None:
    """Hermes asks every provider as it starts, so only one that is in use may start a container to answer."""
    from . import host

    host.home()
    ids, is_fresh = model_cache.recall(agent)
    if is_fresh or not refresh:
        return ids

    from .pool import POOL

    environ = host.environment()

    async def refresh_cache(settings: "Settings") -> None:
        try:
            await live_models(settings, environ, _log.info)
        except SandboxError as error:
            _log.warning("Cannot list the models of %s: %s", agent, error)

    listing = asyncio.run_coroutine_threadsafe(
        refresh_cache(host.settings_for(agent, environ)), POOL.loop
    )
    if ids is None:
        listing.result()
        ids, _ = model_cache.recall(agent)
    return ids
