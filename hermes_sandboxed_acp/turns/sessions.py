"""Opens or loads an ACP session, with the model, mode and options that config asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..acp.framing import objects, part
from ..config.schema import TurnSettings
from ..errors import AgentError, UsageError
from ..records import Json
from .agent_process import AgentProcess

if TYPE_CHECKING:
    from .sdk_client import SdkClient

Request = Callable[[str, Json], Awaitable[Json]]

_MAX_MODELS = 500
_MAX_NAME = 200
_SET_MODEL_ATTEMPTS = 3
_ON, _OFF = ("true", "on"), ("false", "off")


@dataclass(frozen=True)
class Model:
    id: str
    name: str


@dataclass(frozen=True)
class Session:
    id: str
    models: list[Model]
    generation: int  # of the agent process that opened it
    # Whether the agent took up the conversation's earlier session, and so remembers it.
    loaded: bool = False
    # If there was one to take up and it did not, a sentence for the user that says why.
    not_loaded_because: str = ""


def _option(opened: Json, category: str) -> Json:
    """The config option for the "model" or the "mode". Some agents give it only that id."""
    for option in objects(opened, "configOptions"):
        if category in (option.get("id"), option.get("category")):
            return option
    return {}


def option_id(opened: Json, category: str) -> str:
    return str(_option(opened, category).get("id", category))


def _models(entries: list[Json], id_key: str) -> list[Model]:
    """The agent writes these entries, so their number and their texts are bounded."""
    models = []
    for entry in entries[:_MAX_MODELS]:
        model_id = entry.get(id_key)
        if isinstance(model_id, str):
            name = str(entry.get("name") or model_id)
            models.append(Model(model_id[:_MAX_NAME], name[:_MAX_NAME]))
    return models


def _listed_models(opened: Json) -> list[Model]:
    """The models of an agent that is switched by `session/set_model`."""
    return _models(objects(part(opened, "models"), "availableModels"), "modelId")


def _option_models(opened: Json) -> list[Model]:
    """The models of an agent that is switched by a config option."""
    choices = []
    for entry in objects(_option(opened, "model"), "options"):
        # An entry is either one choice or a group of them.
        choices += objects(entry, "options") or [entry]
    return _models(choices, "value")


def find_model(wanted: str, models: list[Model]) -> Model | None:
    """Match the full id, then the display name, then the id without its parameters.

    "Large", "large-2" and "large-2[fast]" all find `Model("large-2[fast]", "Large")`.
    """
    matches = (
        *(model for model in models if model.id == wanted),
        *(model for model in models if model.name.casefold() == wanted.casefold()),
        *(model for model in models if model.id.partition("[")[0].casefold() == wanted.casefold()),
    )
    return matches[0] if matches else None


async def _set_model(request: Request, session: str, model: str) -> None:
    for attempt in range(1, _SET_MODEL_ATTEMPTS + 1):
        try:
            await request("session/set_model", {"sessionId": session, "modelId": model})
            return
        except AgentError as error:
            # Cursor gives this error when two of its processes switch models at once.
            may_pass = error.code == "agent_error" and "Internal error" in error.message
            if attempt == _SET_MODEL_ATTEMPTS or not may_pass:
                raise
            await asyncio.sleep(0.3 * attempt)


async def _choose_model(request: Request, opened: Json, wanted: str) -> None:
    session, option = opened["sessionId"], _option(opened, "model")
    if wanted in (option.get("currentValue"), part(opened, "models").get("currentModelId")):
        return
    listed, by_option = _listed_models(opened), _option_models(opened)
    if model := find_model(wanted, by_option):
        choice = {"sessionId": session, "configId": option.get("id"), "value": model.id}
        await request("session/set_config_option", choice)
    elif model := find_model(wanted, listed):
        await _set_model(request, session, model.id)
    elif listed or by_option:
        remedy = f"Choose one of: {', '.join(model.id for model in listed or by_option)}."
        raise UsageError("unknown_model", f"The agent has no model {wanted!r}.", remedy)
    else:
        await _set_model(request, session, wanted)  # an agent that lists none may know the name


async def _set_brave(agent: AgentProcess, request: Request, opened: Json, brave: bool) -> None:
    """In Brave Mode the agent approves its own commands, so no request reaches our approvals."""
    name = agent.settings.turns.brave_option
    option = _option(opened, name) if name else {}
    # Any other value counts as on. Junie's `brave-auto` lets a model do the approving.
    is_on = bool(option) and str(option.get("currentValue")).lower() not in _OFF
    if not (brave or is_on or agent.settings.sources.set_by_user("brave")):
        return  # only the profile wants it off, and this agent has it off or has no such option

    # Depending on the agent's version, the option is a choice of words or a boolean.
    value: Json = {"type": "boolean", "value": brave}
    for choice in objects(option, "options"):
        if str(choice.get("value")).lower() in (_ON if brave else _OFF):
            value = {"value": choice["value"]}
            break
    params = {"sessionId": opened["sessionId"], "configId": name, **value}
    try:
        await request("session/set_config_option", params)
    except AgentError as error:
        # Going on without Brave Mode is safe. Going on with it, against the config, is not.
        if error.code != "agent_error" or (is_on and not brave):
            raise
        agent.reporter.tell(f"`brave` could not be set. {error.message}")


async def apply_settings(
    agent: AgentProcess, request: Request, opened: Json, wanted: TurnSettings
) -> None:
    """Set the model, mode and Brave Mode of a session, given the response that `opened` it."""
    mode = wanted.session_mode
    if wanted.model:
        await _choose_model(request, opened, wanted.model)
    if mode and mode != part(opened, "modes").get("currentModeId"):
        await request("session/set_mode", {"sessionId": opened["sessionId"], "modeId": mode})
    if wanted.brave_option and wanted.brave is not None:
        await _set_brave(agent, request, opened, wanted.brave)


def takes_http_mcp(capabilities: Json) -> bool:
    """Whether the agent has announced that a session may name MCP servers over HTTP."""
    return part(capabilities, "mcpCapabilities").get("http") is True


async def open_session(agent: AgentProcess, client: "SdkClient", model: str | None) -> Session:
    opened = await client.new_session(str(agent.sandbox.view.start))
    if not isinstance(opened.get("sessionId"), str):
        raise AgentError(
            "agent_error", "The agent opened no session.", "Check that its command speaks ACP."
        )
    return await _set_up(agent, client, opened, model)


async def load_session(
    agent: AgentProcess, client: "SdkClient", model: str | None, session: str, *, has_files: bool
) -> Session:
    """Take up `session`, or else open a new one that says why not."""
    if not (client.load_method and agent.settings.profile.session_files):
        reason = "This agent cannot load an earlier session."
    elif not has_files:
        reason = "The agent's earlier session was not saved, or has been removed."
    else:
        # Loading replays the whole history, which the user has seen. The next prompt ends this.
        agent.guard.muted.add(session)
        try:
            opened = await client.load_session(str(agent.sandbox.view.start), session)
        except AgentError as error:
            # A new session would fail in the same way, and would take the place of a sound one.
            if error.code != "agent_error":
                raise
            reason = f"The earlier session could not be loaded. {error.message[:300]}"
        else:
            loaded = await _set_up(agent, client, opened | {"sessionId": session}, model)
            return replace(loaded, loaded=True)
    return replace(await open_session(agent, client, model), not_loaded_because=reason)


async def _set_up(
    agent: AgentProcess, client: "SdkClient", opened: Json, model: str | None
) -> Session:
    await apply_settings(agent, client.request, opened, replace(agent.settings.turns, model=model))
    return Session(
        opened["sessionId"], _listed_models(opened) or _option_models(opened), agent.generation
    )
