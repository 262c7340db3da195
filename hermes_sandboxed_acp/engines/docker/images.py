"""The images that `acp-sandbox build` left on an engine."""

import re
from collections.abc import Iterator

from docker.errors import APIError, NotFound

from ..base import LABEL
from .daemon import connect, explained

_OUR_TAG = re.compile(rf"([^/]+/)?{LABEL}/")


def remove_images(engine: str) -> Iterator[tuple[str, str | None]]:
    """Each of our tags, and why it had to stay. The label alone is not enough: the user's own images inherit it."""
    daemon = connect(engine)
    api = daemon.client.api
    with explained(daemon):
        for image in sorted(
            api.images(filters={"label": LABEL}), key=lambda image: -image["Created"]
        ):
            for tag in filter(_OUR_TAG.match, image.get("RepoTags") or ()):
                try:
                    api.remove_image(tag)
                    yield tag, None
                except NotFound:
                    continue
                except APIError as error:
                    yield tag, str(error.explanation)
