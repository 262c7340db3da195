import io
import secrets
import tarfile

import pytest
from support.rig import IMAGE, engine


class Images:
    """Makes images for one test, and removes them after it."""

    def __init__(self, rig):
        self.api, self._rig, self._tags = engine().api, rig, []

    def make(self, lines, files=None):
        files = {"Dockerfile": f"FROM {IMAGE}\n{lines}\n".encode(), **(files or {})}
        with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as writer:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                writer.addfile(entry, io.BytesIO(content))
        context.seek(0)
        self._tags.append(tag := f"acp-sandbox-test:{secrets.token_hex(6)}")
        events = list(
            self.api.build(fileobj=context, custom_context=True, tag=tag, forcerm=True, decode=True)
        )
        assert not any("error" in event for event in events), events
        return tag

    def build(self, *args):
        """`acp-sandbox build`. It moves the agent's usual tag, so the config must make one up."""
        done = self._rig.cli("build", *args)
        if done.returncode == 0:
            self._tags += self.api.inspect_image(done.stdout.strip())["RepoTags"]
        return done

    def remove_after(self, tag):
        self._tags.append(tag)

    def remove(self):
        for tag in reversed(dict.fromkeys(self._tags)):
            if self.api.images(tag):
                self.api.remove_image(tag, force=True)


@pytest.fixture
def images(rig):
    yield (images := Images(rig))
    images.remove()
