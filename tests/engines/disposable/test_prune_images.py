"""Only on an engine that scripts/engines/run has started, because this removes every image of ours from it."""

import io
import tarfile

from support.rig import IMAGE

from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.engines.choice import docker_client


def test_prune_all_removes_our_images_and_not_those_made_from_them(target, rig):
    api = docker_client(loader.load()).api
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as writer:
        writer.addfile(tarfile.TarInfo("file"))
    for name in ("acp-sandbox/made-up", "users-own"):
        api.import_image_from_data(archive.getvalue(), f"localhost/{name}", "1", changes=["LABEL acp-sandbox=image"])

    done = rig.cli("prune", "--all")

    tags = [tag for image in api.images() for tag in image["RepoTags"] or ()]
    api.remove_image("localhost/users-own:1")
    assert (done.returncode, "Removed localhost/acp-sandbox/made-up:1" in done.stdout) == (0, True), done.stderr
    assert not [tag for tag in tags if "made-up" in tag]
    assert [tag for tag in tags if tag.endswith(IMAGE)]
