"""What an editor has opened and chosen, kept so that a new agent process can be told the same."""

from dataclasses import dataclass, field
from typing import Any

from ..acp.framing import part
from ..acp.known_protocol import OPENS_SESSION
from ..records import Json
from ..turns.sessions import option_id

SETS_OPTION = ("session/set_mode", "session/set_model", "session/set_config_option")


@dataclass
class EditorSession:
    opening_params: Json
    # The models, modes and options that the agent offered. None once our config is applied.
    offered: Json | None
    is_loaded: bool = True  # whether the present agent process knows the session
    # The latest request for each choice, by its method and the option's id.
    choices: dict[tuple[str, str | None], Json] = field(default_factory=dict)

    def has_chosen(self, category: str) -> bool:
        """Whether the user has picked a "model", a "mode" or another option in the editor.

        A model is picked by `session/set_model` or by the config option of that category.
        An option that only has the word in its id, such as `model_effort`, is neither.
        """
        option_ids = {category, option_id(self.offered or {}, category)}
        return any(
            method == f"session/set_{category}" or (option and option in option_ids)
            for method, option in self.choices
        )


class EditorSessions:
    """Learns of sessions by watching the requests and responses that pass."""

    def __init__(self) -> None:
        self.by_id: dict[str, EditorSession] = {}
        self._opening: dict[Any, Json] = {}  # the params of each unanswered request, by its id

    def note_request(self, request: Json) -> None:
        method, params = request["method"], part(request, "params")
        session = self.by_id.get(str(params.get("sessionId")))
        if method in OPENS_SESSION:
            self._opening[request["id"]] = params
        elif method in SETS_OPTION and session:
            option = str(params.get("configId")) if method == "session/set_config_option" else None
            session.choices[method, option] = request

    def note_response(self, response: Json) -> None:
        params = self._opening.pop(response["id"], None)
        if params is not None and "result" in response:
            # Only a new or forked session has its id in the result.
            offered = {"sessionId": params.get("sessionId"), **part(response, "result")}
            self.by_id[str(offered["sessionId"])] = EditorSession(params, offered)

    def note_new_process(self) -> None:
        for session in self.by_id.values():
            session.is_loaded = False

    def any_loaded(self) -> bool:
        return any(session.is_loaded for session in self.by_id.values())
