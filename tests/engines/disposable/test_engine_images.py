"""These add images and remove all of ours, so they run only under scripts/engines/run."""

import io
import tarfile

import pytest
from support.rig import IMAGE

from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.engines.choice import docker_client


@pytest.fixture
def empty_image(target):
    def make(name):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
            writer.addfile(tarfile.TarInfo("file"))
        api = docker_client(loader.load().container).api
        api.import_image_from_data(
            archive.getvalue(), f"localhost/{name}:1", changes=["LABEL acp-sandbox=image"]
        )
        return f"localhost/{name}:1"

    return make


def test_prune_all_removes_our_images_and_not_those_made_from_them(rig, empty_image):
    ours, theirs = empty_image("acp-sandbox/made-up"), empty_image("users-own")

    done = rig.cli("prune", "--all")

    tags = [
        tag
        for image in docker_client(loader.load().container).api.images()
        for tag in image["RepoTags"] or ()
    ]
    assert (done.returncode, f"Removed {ours}" in done.stdout) == (0, True), done.stderr
    assert (ours in tags, theirs in tags) == (False, True)
    assert [tag for tag in tags if tag.endswith(IMAGE)]


def test_an_image_without_python_is_named(target, rig, empty_image):
    error = rig.turn("true", "--image", empty_image("bare"))["error"]
    assert (error["code"], target.containers()) == ("python_missing", []), error
