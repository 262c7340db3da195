"""What of the client's messages may reach the agent.

That depends on what the agent said before: which version it agreed on, and which sign-ins it
offered. So those two messages of the agent are filtered here too.
"""

from collections.abc import Container

from ..config.network import Network
from ..config.remembered import allowed_now
from ..config.schema import AcpSettings
from ..files.view import View
from ..policy.network.request_rules import hosts_opened_by
from ..records import Json
from ..report import notices
from ..report.reporter import Reporter
from . import known_protocol, message_filter
from .client_side import ClientSide
from .framing import INVALID_PARAMS, INVALID_REQUEST, RpcError, method_not_found, objects, part


class ClientFilter:
    """Filters for one agent process. `turns` holds the sessions that have a turn under way."""

    def __init__(
        self,
        client: ClientSide,
        turns: Container[str],
        *,
        settings: AcpSettings,
        network: Network,
        sign_in_remedy: str,
        view: View,
        reporter: Reporter,
    ) -> None:
        self._client = client
        self._turns = turns
        self._settings = settings
        self._network = network
        self._sign_in_remedy = sign_in_remedy
        self._view = view
        self._reporter = reporter

        self._briefed_sessions: set[str] = set()
        self._dropped_sign_ins: set[str] = set()
        self._has_wrong_version = False

    def apply(self, message: Json) -> None:
        """Change the message in place to what the agent may get, or raise RpcError."""
        method, params = message["method"], part(message, "params")
        session = str(params.get("sessionId"))
        if self._has_wrong_version:
            raise known_protocol.wrong_version()
        if not known_protocol.may_reach_agent(method):
            self._client.report_unknown_method(method, sender="client")
            raise method_not_found(method)

        if method == "initialize":
            message["params"] = params
            self._client.report_capabilities(
                known_protocol.restrict_initialize_request(params), "client"
            )
            message_filter.offer_capabilities(params, terminal=self._client.is_editor)
        elif method == "authenticate" and str(params.get("methodId")) in self._dropped_sign_ins:
            raise RpcError(
                INVALID_PARAMS, f"That sign-in cannot work in the sandbox. {self._sign_in_remedy}"
            )
        elif method == "session/prompt":
            # Without a turn, nobody would report what this prompt changes.
            if session not in self._turns:
                raise RpcError(INVALID_REQUEST, "A prompt must be a request")
            self._add_briefing(session, params)

        if method.startswith("session/") and params.get("cwd") is not None:
            message_filter.confine_folders(params, self._view, self._reporter)
        if "mcpServers" in params:
            message_filter.drop_mcp_servers(params, self._settings.pass_mcp_secrets, self._reporter)

    def _add_briefing(self, session: str, params: Json) -> None:
        """Tell the agent about the sandbox, once in each session, and pass on our notes for it."""
        blocks = objects(params, "prompt")
        # An agent would take the briefing for an argument of a slash command, so it waits.
        if blocks and str(blocks[0].get("text", "")).lstrip().startswith("/"):
            return
        texts = [f"[acp-sandbox] {note}" for note in self._reporter.take_notes_for_agent()]
        if self._settings.briefing and session not in self._briefed_sessions:
            self._briefed_sessions.add(session)
            indexes = hosts_opened_by(self._network.rules)
            hosts = [*allowed_now(self._network), *(f"{i} (to install packages)" for i in indexes)]
            asks = self._network.unlisted == "ask"
            texts.append(notices.briefing(self._view.briefing(), hosts, asks=asks))
        if texts:
            params["prompt"] = [*blocks, *({"type": "text", "text": f"\n\n{t}"} for t in texts)]

    def drop_sign_ins(self, message: Json) -> None:
        """Take sign-ins that act on the host out of an agent's message, and refuse them later."""
        dropped = message_filter.drop_auth_methods(message)
        if not dropped:
            return
        if not self._dropped_sign_ins:
            self._client.remark(
                f"Sign-ins that cannot work in a sandbox: {self._client.listed(dropped)}. "
                + self._sign_in_remedy
            )
        self._dropped_sign_ins = set(dropped)

    def restrict_initialize_response(self, response: Json) -> Json:
        """Return what the client may see. After a wrong version, every message is refused."""
        had_result = "result" in response
        response, dropped = known_protocol.restrict_initialize_response(response)
        self._has_wrong_version = had_result and "result" not in response
        self._client.report_capabilities(dropped, "agent")
        return response
