"""Registers the provider NAME-acp-sandboxed for every agent, and the reviewer typesafe-jev."""

import contextlib
import sys

from hermes_cli.config import read_raw_config
from hermes_constants import get_hermes_home
from providers import list_providers, register_provider
from providers.base import ProviderProfile

from . import remedies, takeover, warming
from .client import RECENT_ENOUGH, Client, backend

JEV = "typesafe-jev"


def _never_retry(error, **_):
    """A retry would repeat what the agent did, and a fallback would go on outside the sandbox."""
    # Under the reason `unknown`, Hermes' headline blames nothing. But it then falls back after
    # these two kinds of error whatever we say. The package raises neither.
    may_fall_back = isinstance(error, ValueError | TypeError)
    return {
        "reason": "format_error" if may_fall_back else "unknown",
        "retryable": False,
        "should_fallback": False,
        "should_compress": False,
    }


class _TakesImages(dict):
    """Says so for every model. Whether the agent does is known only once it runs, and is told."""

    def get(self, model, default=None):
        return {"supports_vision": True}


class AgentProfile(ProviderProfile):
    agent = ""
    # Only a provider that the user has chosen may start a container just to list its models.
    in_use = False

    def create_client(self, **_):
        names = (self.name, *self.aliases)
        return Client(self, lambda request: backend("provider").begin(self.agent, names, request))

    # Whatever fails in the hooks below fails again in the request, where the user is shown why.

    def build_extra_body(self, *, session_id=None, **_):
        with contextlib.suppress(Exception):
            return backend("caller").note_caller(session_id)
        return {"acp_sandbox": {"conversation": session_id}}

    def fetch_models(self, **_):
        with contextlib.suppress(Exception):
            return backend("catalogue").model_ids(self.agent, refresh=self.in_use)
        return None

    def discover_models(self, **_):
        return [
            {"id": name, "label": name}
            for name in backend("catalogue").model_ids(self.agent, refresh=True) or ()
        ]

    def get_model_context_length(self, model):
        with contextlib.suppress(Exception):
            return backend("host").settings_for(self.agent).context_length
        return 200_000


class JevProfile(ProviderProfile):
    def create_client(self, **_):
        return Client(self, lambda request: backend("jev").begin(request))

    def fetch_models(self, **_):
        return None


def _profile(kind, name, **fields):
    # Hermes gives up on a silent request after 90 s, unless the URL's host has no dots.
    host = name.replace(".", "-")
    profile = kind(name=name, auth_type="external_process", base_url=f"acp://{host}", **fields)
    # Hermes wants a command that exists on the host, although it never runs it.
    profile.process_command = sys.executable
    profile.classify_api_error = _never_retry
    return profile


def _unparsed_config():
    """The config's text without comments, for when it is not valid YAML."""
    try:
        text = (get_hermes_home() / "config.yaml").read_text("utf-8", "replace")
    except OSError:
        return ""
    return "\n".join(line.partition("#")[0] for line in text.splitlines())


def register_providers():
    config = read_raw_config()
    unparsed = "" if config else _unparsed_config()
    model = config.get("model")
    chosen = str(model.get("provider") if isinstance(model, dict) else "").strip().lower()
    if not RECENT_ENOUGH:
        print(f"acp-sandbox: {remedies.too_old()}", file=sys.stderr)

    profiles = []
    for agent in takeover.agent_names(config):
        profile = _profile(
            AgentProfile,
            f"{agent.lower()}-acp-sandboxed",
            aliases=takeover.aliases(agent, config, unparsed),
            display_name=f"{agent} (sandboxed)",
            description=f"{agent} over ACP, in a locked container",
            # Hermes takes `/model default` for its Mixture of Agents, which has the host's tools.
            # A name that the provider lists stays with it, so the agent's own means "no choice".
            fallback_models=(agent,),
        )
        profile.agent = agent
        # An older Hermes lacks these fields, and a failure here would give our names back.
        profile.model_aliases = {"default": agent}
        profile.model_capabilities = _TakesImages()
        profile.in_use = bool(profile.aliases) or chosen == profile.name
        profiles.append(profile)
        register_provider(profile)

    # Listing the providers makes Hermes load the remaining plugins now. The last claim to a name
    # wins, so ours are then repeated.
    taken = set()
    for other in list_providers():
        taken.update((other.name, *other.aliases))
    for profile in profiles:
        register_provider(profile)
    warming.start_if_interactive(AgentProfile)
    if JEV not in taken:
        description = "TypeSafe Jev, for smart approvals only"
        register_provider(
            _profile(JevProfile, JEV, description=description, fallback_models=("jev-latest",))
        )
