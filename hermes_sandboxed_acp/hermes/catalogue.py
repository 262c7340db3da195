"""Lists an agent's models, for Hermes' `/model` and for `acp-sandbox models`.

Hermes loads this module whenever it starts, so the imports that a container needs come late.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import SandboxError
from . import model_cache

if TYPE_CHECKING:
    from ..config.schema import Settings

_log = logging.getLogger(__name__)


async def live_models(
    settings: "Settings", environ: Mapping[str, str], show: Callable[[str], None]
) -> list[tuple[str, str]]:
    """Each model's id and name, from a session in a container without a workspace."""
    from ..turns.conversation import Conversation
    from ..turns.run_policy import side_request_policy

    settings = side_request_policy(settings, "hermes").settings
    # A configured model that the agent lacks must not keep the user from seeing the choices.
    settings = replace(settings, turns=replace(settings.turns, model=None))
    conversation = Conversation(settings, None, show=show, environ=environ)
    try:
        session = await conversation.new_session()
    finally:
        await conversation.close()
    if settings.profile.agent:
        model_cache.store(settings.profile.agent, [model.id for model in session.models])
    return [(model.id, model.name) for model in session.models]


def model_ids(agent: str, *, refresh: bool) -> list[str] | None:
    """The ids that the agent last offered, or None if they are unknown. Placed plugins call this.

    Hermes asks every provider as it starts. The plugin sets `refresh` only for the one in use, so
    that the others start no container. A stale list is returned at once, and renewed afterwards.
    """
    ids = _known_ids(agent, refresh=refresh)
    # Claude offers a model of this name, which typed after `/model` would leave the sandbox.
    return ids and [name for name in ids if name != "default"]


def _known_ids(agent: str, *, refresh: bool) -> list[str] | None:
    from . import host

    # This binds the Hermes home, to which the cache belongs.
    host.home()
    ids, is_fresh = model_cache.load(agent)
    if is_fresh or not refresh:
        return ids

    from .pool import POOL

    environ = host.environment()
    settings = host.settings_for(agent, environ)

    async def refresh_cache() -> None:
        try:
            await live_models(settings, environ, _log.info)
        except SandboxError as error:
            _log.warning("Cannot list the models of %s: %s", agent, error)

    refreshing = asyncio.run_coroutine_threadsafe(refresh_cache(), POOL.loop)
    if ids is None:
        refreshing.result()
        ids, _ = model_cache.load(agent)
    return ids
