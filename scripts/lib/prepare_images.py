"""Builds the shipped agents' images, on stand-in base images where no registry can be reached.

prepare_images.py CACHE missing AGENT...   pulls the base images, and prints what needs a stand-in
prepare_images.py CACHE build AGENT...     loads CACHE/{debian,node,python}.tar, and builds
"""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from docker.errors import APIError

from hermes_sandboxed_acp.agents.building import build_image
from hermes_sandboxed_acp.agents.images import recipes
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.engines.choice import docker_client
from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.state import shipped

LABEL = "LABEL acp-sandbox=stand-in"
PYPI = "images/Dockerfile.pypi"


def say(text):
    print(f"==> {text}", file=sys.stderr, flush=True)


def default_of(argument, dockerfile="images/Dockerfile.base"):
    source = shipped(dockerfile).read_text()
    return re.search(f"^ARG {argument}=(.*)", source, re.MULTILINE)[1]


def has(image):
    return bool(api.images(image, quiet=True))


def pulled(image):
    if os.environ.get("ACP_SANDBOX_NO_PULL"):
        return False
    say(f"Pulling {image}")
    try:
        api.pull(image)
    except APIError as error:
        say(f"No registry can be reached: {error.explanation}")
    return has(image)


def load_stand_in(kind, image):
    say(f"Loading a stand-in for {image}. To replace it later: docker pull {image}")
    archive = cache / f"{kind}.tar"
    if kind == "debian":
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        api.import_image_from_file(
            str(archive), *image.split(":"), changes=[LABEL, path, 'CMD ["bash"]']
        )
        return
    container = api.create_container(official["debian"], ["bash"])
    try:
        api.put_archive(container, "/usr/local", archive.read_bytes())
        api.commit(container, *image.split(":"))
    finally:
        api.remove_container(container)


def build(settings):
    if not has(tag := recipes(settings.profile)[-1].tag):
        say(f"Building {tag}")
        build_image(settings, lambda line: None)


cache, action, agents = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
no_config = cache / "defaults.yaml"
no_config.write_text("acp_sandbox:\n")
shell, *others = (load(file=no_config, agent=agent, environ={}) for agent in ("shell", *agents))
api = docker_client(shell.container).api
api.timeout = 600

official = {"debian": default_of("BASE_IMAGE"), "node": default_of("NODE_IMAGE")}
if any(settings.profile.build.dockerfile == PYPI for settings in others):
    official["python"] = default_of("PYTHON_IMAGE", PYPI)
absent = {kind: image for kind, image in official.items() if not has(image)}

try:
    if action == "missing":
        print(*(kind for kind, image in absent.items() if not pulled(image)))
    else:
        for kind, image in absent.items():
            load_stand_in(kind, image)
        build(shell)
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, others))
        print(recipes(shell.profile)[-1].tag)
except SandboxError as error:
    sys.exit(str(error))
