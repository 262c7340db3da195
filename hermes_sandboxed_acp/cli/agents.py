"""`acp-sandbox agents`: every profile, and what it still needs in order to run."""

import contextlib
import json
import os
from collections.abc import Sequence

import click

from ..agents.images import image_name, version_of
from ..config.login import login_path
from ..config.schema import Settings
from ..engines.choice import docker_client
from ..errors import SandboxError
from ..records import Json
from .options import ConfigSource, config_options
from .output import say
from .table import print_table

FORMAT = 1

_BUILT = {True: "built", False: "not built", None: "unknown"}
_MODES = {"broker": "brokered", "direct": "direct"}


@click.command("agents")
@config_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(config: ConfigSource, as_json: bool) -> None:
    """List the agents, with their images, keys and logins.

    A brokered key or login stays on this machine. A direct one is given to the agent.
    """
    profiles = [config.load(agent=name) for name in config.profile_names()]
    agents = list(map(_facts, profiles, _are_built(profiles)))
    if as_json:
        return click.echo(json.dumps({"format": FORMAT, "agents": agents}))
    rows = [
        (one["name"], one["version"] or "", _BUILT[one["built"]], _access(one), one["tested"])
        for one in agents
    ]
    print_table(("agent", "version", "image", "key or login", "tested"), rows)


def _facts(settings: Settings, is_built: bool | None) -> Json:
    profile, name = settings.profile, settings.profile.agent or ""
    login = {"mode": profile.login.mode, "stored": login_path(name).exists()}
    return {
        "name": name,
        "description": profile.description,
        "version": version_of(profile),
        "image": _image(settings),
        "built": is_built,
        "keys": [
            {"env": key.env, "mode": key.mode, "set": bool(os.environ.get(key.env, "").strip())}
            for key in settings.environment.credentials
            if key.required
        ],
        "login": login if profile.login.command else None,
        "tested": profile.tested,
    }


def _access(agent: Json) -> str:
    """What the agent has, or else what it could be given."""
    keys, login = agent["keys"], agent["login"]
    has = [f"{key['env']} ({_MODES[key['mode']]})" for key in keys if key["set"]]
    if login and login["stored"]:
        has.insert(0, f"login ({_MODES[login['mode']]})")
    ways = [key["env"] for key in keys[:1]] + (["a login"] if login else [])
    return ", ".join(has) or (f"needs {' or '.join(ways)}" if ways else "needs none")


def _image(settings: Settings) -> str | None:
    profile = settings.profile
    return image_name(profile) if profile.image or profile.build.dockerfile else None


def _are_built(profiles: Sequence[Settings]) -> list[bool | None]:
    """None for an engine that cannot be asked: a cluster, or one that does not answer."""
    from docker.errors import DockerException

    answers: list[bool | None] = []
    silent = set()
    for settings in profiles:
        image, engine, is_built = _image(settings), settings.container.engine, None
        if image and engine != "kubernetes" and engine not in silent:
            try:
                with contextlib.closing(docker_client(settings.container)) as client:
                    is_built = bool(client.api.images(image, quiet=True))
            except (SandboxError, DockerException, OSError):
                silent.add(engine)
                say(f"The engine {engine} does not answer; `acp-sandbox doctor` says why.")
        answers.append(is_built)
    return answers
