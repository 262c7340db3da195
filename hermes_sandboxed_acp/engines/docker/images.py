"""Removes the images that `acp-sandbox build` left on an engine, for `prune --all`."""

import re
from collections.abc import Iterator

from docker.errors import APIError, NotFound

from ..base import LABEL
from .connection import connect

_OUR_TAG = re.compile(rf"([^/]+/)?{LABEL}/")


def remove_images(engine: str) -> Iterator[tuple[str, str | None]]:
    """Yields each of our tags, with None if it was removed and otherwise the reason why not.

    Our label alone does not make an image ours: the user's own images inherit it from their base.
    """
    daemon = connect(engine)
    api = daemon.client.api
    with daemon.translate_errors():
        images = api.images(filters={"label": LABEL})
        # The newest go first, because an image cannot be removed while another is built on it.
        for image in sorted(images, key=lambda image: -image["Created"]):
            for tag in filter(_OUR_TAG.match, image.get("RepoTags") or ()):
                try:
                    api.remove_image(tag)
                    yield tag, None
                except NotFound:
                    continue
                except APIError as error:
                    yield tag, str(error.explanation)
