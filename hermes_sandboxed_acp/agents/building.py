"""Has the engine build recipes, on whatever network and behind whatever proxy the host is."""

import collections
import contextlib
import io
import os
import re
import ssl
import tarfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import certifi
from docker import APIClient
from docker.errors import APIError, DockerException
from urllib3.exceptions import HTTPError

from ..config.build import PACKAGES_DOCKERFILE
from ..config.schema import Settings
from ..engines.choice import docker_client
from ..errors import StartError, UsageError
from .images import Recipe, declared_args, recipes

Progress = Callable[[str], None]

_PROXY_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BOOKKEEPING = re.compile(r" *(--+>|Removing intermediate|Successfully (built|tagged))")
_STEP = re.compile(r"step \d+/\d+ ?: (.*)", re.IGNORECASE)
_LINES_IN_AN_ERROR = 8


def build_image(
    settings: Settings,
    progress: Progress,
    *,
    also_as: Sequence[str] = (),
    fresh: bool = False,
    reuse_agent: bool = False,
) -> str:
    """Build the agent's image and return its tag. This blocks. `fresh` uses no cached layer.

    With `reuse_agent`, the packages go on top of the agent's image as it is, if the engine has it.
    """
    steps = recipes(settings.profile)
    for recipe in steps:
        declared = declared_args(recipe.dockerfile)
        if unknown := sorted(recipe.args.keys() - declared):
            cause = f"{recipe.dockerfile} has no build argument {unknown[0]}."
            raise UsageError("bad_config", cause, f"It takes: {', '.join(sorted(declared))}.")
    roots = _trusted_roots(settings.network.ca_bundle)
    with contextlib.closing(docker_client(settings.container)) as client:
        try:
            if reuse_agent and settings.profile.build.packages and client.api.images(steps[-2].tag):
                steps = steps[-1:]
            options = {
                "network_mode": settings.profile.build.network or _network(client.api),
                "nocache": fresh,
            }
            for recipe in steps:
                progress(f"Building {recipe.tag}")
                _build(client.api, recipe, roots, options, progress)
            for name in also_as:
                repository, _, tag = name.rpartition(":")
                client.api.tag(steps[-1].tag, repository, tag)
        except (OSError, DockerException, HTTPError) as error:
            said = error.explanation if isinstance(error, APIError) else error
            remedy = (
                "Check the names that you gave, that the engine runs, and that its disk has room."
            )
            raise StartError(
                "build_failed", f"The engine gave up the build: {said}", remedy
            ) from None
    return steps[-1].tag


def _network(api: APIClient) -> str | None:
    """The engine's default, unless it has no bridge and a build would have no network at all."""
    return (
        None
        if any(network["Name"] in ("bridge", "podman") for network in api.networks())
        else "host"
    )


def _trusted_roots(ca_bundle: str | None) -> bytes:
    """OpenSSL reads the certificates out, so a private key in the same file enters no image."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    if ca_bundle:
        try:
            context.load_verify_locations(ca_bundle)
        except OSError as error:
            cause = f"network.ca_bundle: cannot use {ca_bundle} for a build: {error.strerror}."
            raise UsageError(
                "bad_config", cause, "Set it to a readable PEM file with your CA's certificate."
            ) from None
    return "".join(
        map(ssl.DER_cert_to_PEM_cert, sorted(context.get_ca_certs(binary_form=True)))
    ).encode()


def _archive(files: Mapping[str, bytes]) -> io.BytesIO:
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            writer.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    return archive


def _build(
    api: APIClient, recipe: Recipe, roots: bytes, options: dict[str, Any], progress: Progress
) -> None:
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    events = api.build(
        fileobj=_archive({**recipe.files(), "roots.pem": roots}),
        custom_context=True,
        dockerfile=recipe.dockerfile,
        tag=recipe.tag,
        buildargs=proxies | recipe.args,
        rm=True,
        forcerm=True,
        decode=True,
        **options,
    )
    step = ""
    output: collections.deque[str] = collections.deque(maxlen=_LINES_IN_AN_ERROR)
    for event in events:
        if "error" in event:
            raise _failure(recipe, step, "\n".join(output), event["error"])
        # A pull reports each layer many times a second; only the events without a bar are news.
        news = event.get("stream") or ("" if event.get("progress") else event.get("status", ""))
        for line in _COLOUR.sub("", news).splitlines():
            if started := _STEP.search(line):
                step = started[1]
                output.clear()
                progress(" ".join(line.split())[:100])
            elif line.strip() and not _BOOKKEEPING.match(line):
                output.append(line)
                progress(f"  {line}")


def _failure(recipe: Recipe, step: str, output: str, error: str) -> StartError:
    if step.startswith("FROM"):
        cause = f"an image that it starts from is not on this engine and cannot be pulled: {error}"
        remedy = "Check the name, or name one that you have: --base IMAGE"
        for runtime in ("Node", "Python"):
            if (argument := f"{runtime.upper()}_IMAGE") in declared_args(recipe.dockerfile):
                remedy += f", and for {runtime} --build-arg {argument}=IMAGE"
        remedy += "."
    else:
        cause = f"a step failed.\n{output}" if output else error
        is_packages = recipe.dockerfile == PACKAGES_DOCKERFILE
        remedy = "Check the names under `build.packages`" if is_packages else "Mend that"
        remedy += (
            " and build again. Behind a company's proxy, set HTTPS_PROXY and `network.ca_bundle`."
        )
    return StartError("build_failed", f"Cannot build {recipe.tag}: {cause}", remedy)
