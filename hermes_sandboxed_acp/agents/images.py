"""An agent's image: its recipe, and the tag that derives from it. `building.py` builds it.

The tag is a digest of the whole recipe. A changed Dockerfile or version therefore names an image
that does not exist yet, and an outdated image is never run by mistake.
"""

import hashlib
import json
import re
from dataclasses import dataclass

from ..config.build import BASE_DOCKERFILE, PACKAGES_DOCKERFILE
from ..config.schema import ProfileSettings
from ..errors import UsageError
from ..state import shipped

_COPIED_FILE = re.compile(rb"^COPY (images/\S+)", re.MULTILINE)
_ARGUMENT = re.compile(rb"^ARG (\w+)", re.MULTILINE)
_DEFAULT_VERSION = re.compile(r"^ARG VERSION=(\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Recipe:
    name: str
    dockerfile: str
    args: dict[str, str]

    def files(self) -> dict[str, bytes]:
        """The Dockerfile and what it copies."""
        source = shipped(self.dockerfile).read_bytes()
        copied = [name.decode() for name in _COPIED_FILE.findall(source)]
        return {self.dockerfile: source, **{name: shipped(name).read_bytes() for name in copied}}

    @property
    def tag(self) -> str:
        digest = hashlib.sha256(json.dumps(self.args, sort_keys=True).encode())
        for content in self.files().values():
            digest.update(content)
        return f"acp-sandbox/{self.name}:{digest.hexdigest()[:12]}"


def declared_args(dockerfile: str) -> set[str]:
    return {name.decode() for name in _ARGUMENT.findall(shipped(dockerfile).read_bytes())}


def recipes(profile: ProfileSettings) -> list[Recipe]:
    """The recipes in the order of building: the base, the agent's own, and the packages."""
    steps, packages = _agent_recipes(profile), profile.build.packages
    if not packages:
        return steps
    lists = {"APT": packages.apt, "PIP": packages.pip, "NPM": packages.npm}
    args = {key: " ".join(sorted(names)) for key, names in lists.items()}
    agent = steps[-1]
    return [*steps, Recipe(agent.name, PACKAGES_DOCKERFILE, args | {"BASE_IMAGE": agent.tag})]


def _agent_recipes(profile: ProfileSettings) -> list[Recipe]:
    build = profile.build
    if not build.dockerfile:
        agent = profile.agent
        cause = f"The agent {agent} has no recipe for an image." if agent else "No agent is chosen."
        remedy = (
            "Choose one with --agent, or name an image that has it with --image or the key `image`."
        )
        raise UsageError("no_image", cause, remedy)
    args = {**build.args, **({"VERSION": build.version} if build.version else {})}
    args |= {"BASE_IMAGE": build.base} if build.base else {}
    if build.dockerfile == BASE_DOCKERFILE:
        return [Recipe("shell", BASE_DOCKERFILE, args)]
    # Each argument goes to the Dockerfiles that declare it. One that none does is refused later.
    of_base, of_agent = declared_args(BASE_DOCKERFILE), declared_args(build.dockerfile)
    base = Recipe("shell", BASE_DOCKERFILE, {key: args[key] for key in args if key in of_base})
    args = {key: args[key] for key in args if key in of_agent or key not in of_base}
    name = "-".join(re.findall("[a-z0-9]+", (profile.agent or "").lower())) or "agent"
    return [base, Recipe(name, build.dockerfile, args | {"BASE_IMAGE": base.tag})]


def image_name(profile: ProfileSettings) -> str:
    return profile.image or recipes(profile)[-1].tag


def version_of(profile: ProfileSettings) -> str | None:
    """The version of the CLI that the recipe installs. None if the image is not ours."""
    if not can_build(profile):
        return None
    recipe = _agent_recipes(profile)[-1]
    default = _DEFAULT_VERSION.search(shipped(recipe.dockerfile).read_text())
    return recipe.args.get("VERSION") or (default[1] if default else None)


def can_build(profile: ProfileSettings) -> bool:
    """Whether `build_image` makes the image that `image_name` names."""
    return bool(profile.build.dockerfile) and not profile.image
