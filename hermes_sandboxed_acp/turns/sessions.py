"""Opens an ACP session with the model, mode and options that config asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..acp.framing import objects, part
from ..errors import AgentError, UsageError
from ..records import Json
from .agent_process import AgentProcess

if TYPE_CHECKING:
    from .sdk_client import SdkClient

Request = Callable[[str, Json], Awaitable[Json]]

_MAX_MODELS = 500
_SET_MODEL_ATTEMPTS = 3


@dataclass(frozen=True)
class Model:
    id: str
    name: str


@dataclass(frozen=True)
class Session:
    id: str
    models: list[Model]
    generation: int


def _option(opened: Json, category: str) -> Json:
    """The config option for the "model" or the "mode". Some agents give it only that id."""
    for option in objects(opened, "configOptions"):
        if category in (option.get("id"), option.get("category")):
            return option
    return {}


def option_id(opened: Json, category: str) -> str:
    return str(_option(opened, category).get("id", category))


def _models(entries: list[Json], id_key: str) -> list[Model]:
    named = [entry for entry in entries[:_MAX_MODELS] if isinstance(entry.get(id_key), str)]
    return [
        Model(entry[id_key][:200], str(entry.get("name") or entry[id_key])[:200]) for entry in named
    ]


def _listed_models(opened: Json) -> list[Model]:
    return _models(objects(part(opened, "models"), "availableModels"), "modelId")


def _option_models(opened: Json) -> list[Model]:
    choices = objects(_option(opened, "model"), "options")
    return _models(
        [choice for entry in choices for choice in objects(entry, "options") or [entry]], "value"
    )


def find_model(wanted: str, models: list[Model]) -> Model | None:
    """By full id, then by display name, then by the id without its bracketed parameters."""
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
            # Cursor answers so when two of its processes switch at once.
            if (
                attempt == _SET_MODEL_ATTEMPTS
                or error.code != "agent_error"
                or "Internal error" not in error.message
            ):
                raise
            await asyncio.sleep(0.3 * attempt)


async def _choose_model(request: Request, opened: Json, wanted: str) -> None:
    session, listed, optional = opened["sessionId"], _listed_models(opened), _option_models(opened)
    option = _option(opened, "model")
    if wanted in (option.get("currentValue"), part(opened, "models").get("currentModelId")):
        return
    if model := find_model(wanted, optional):
        choice = {"sessionId": session, "configId": option.get("id"), "value": model.id}
        await request("session/set_config_option", choice)
    elif (model := find_model(wanted, listed)) or not (listed or optional):
        await _set_model(request, session, model.id if model else wanted)
    else:
        choices = ", ".join(model.id for model in listed or optional)
        raise UsageError(
            "unknown_model", f"The agent has no model {wanted!r}.", f"Choose one of: {choices}."
        )


async def _set_brave(agent: AgentProcess, request: Request, opened: Json) -> None:
    name, brave = agent.settings.turns.brave_option, agent.settings.turns.brave
    option = next(
        (option for option in objects(opened, "configOptions") if option.get("id") == name), {}
    )
    values = [choice.get("value") for choice in objects(option, "options")]
    spellings = ("true", "on") if brave else ("false", "off")
    selected = next((value for value in values if str(value).lower() in spellings), None)
    value = {"type": "boolean", "value": brave} if selected is None else {"value": selected}
    try:
        await request(
            "session/set_config_option",
            {"sessionId": opened["sessionId"], "configId": name, **value},
        )
    except AgentError as error:
        # Going on without Brave Mode is safe; going on with it, against the user's word, is not.
        if error.code != "agent_error" or (
            not brave and str(option.get("currentValue")).lower() in ("true", "on")
        ):
            raise
        agent.reporter.tell(f"`brave` could not be set. {error.message}")


async def apply_settings(
    agent: AgentProcess, request: Request, opened: Json, model: str | None, mode: str | None
) -> None:
    if model:
        await _choose_model(request, opened, model)
    if mode and mode != part(opened, "modes").get("currentModeId"):
        await request("session/set_mode", {"sessionId": opened["sessionId"], "modeId": mode})
    if agent.settings.turns.brave_option and agent.settings.turns.brave is not None:
        await _set_brave(agent, request, opened)


async def open_session(agent: AgentProcess, client: "SdkClient", model: str | None) -> Session:
    opened = await client.new_session(str(agent.sandbox.workspace.root))
    if not isinstance(opened.get("sessionId"), str):
        raise AgentError(
            "agent_error", "The agent opened no session.", "Check that its command speaks ACP."
        )
    await apply_settings(agent, client.request, opened, model, agent.settings.turns.session_mode)
    return Session(
        opened["sessionId"], _listed_models(opened) or _option_models(opened), agent.generation
    )
