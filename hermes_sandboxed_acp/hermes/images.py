"""Takes the images out of Hermes' messages, for an agent that accepts them in a prompt."""

import re
from collections.abc import Callable, Sequence

from ..records import Json

MAX_IMAGES = 10
MAX_IMAGE = 5 << 20
# All images of one prompt. In base64, with the longest text, they still fit one ACP message.
MAX_TOTAL = 15 << 20

# An image given by a URL is never fetched: the host would reach it from outside the fence.
_INLINE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,")


def take_images(
    messages: Sequence[Json], *, accepted: bool, tell: Callable[[str], None]
) -> tuple[list[Json], list[Json]]:
    """The messages with a mention in each image's place, and ACP's blocks for those that fit.

    The newest come first when room is short. `tell` hears of those in the last message that do not.
    """
    blocks: list[Json] = []
    rewritten = list(messages)
    for place in reversed(range(len(messages))):
        content = messages[place].get("content")
        if not isinstance(content, list):
            continue
        parts = list(content)
        for index in reversed(range(len(parts))):
            if (url := _url_of(parts[index])) is None:
                continue
            outcome = _block(url, blocks) if accepted else "this agent takes no images"
            if isinstance(outcome, str):
                parts[index] = {"type": "text", "text": f"[An image was left out: {outcome}.]"}
                if place == len(messages) - 1:
                    tell(f"An image was left out: {outcome}.")
            else:
                parts[index] = {"type": "text", "text": "[An image is attached to this prompt.]"}
                blocks.insert(0, outcome)
        rewritten[place] = {**messages[place], "content": parts}
    return rewritten, blocks


def _url_of(part: object) -> str | None:
    match part:
        case {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}:
            return url
    return None


def _block(url: str, taken: Sequence[Json]) -> Json | str:
    """The image as an ACP content block, or why it cannot be sent."""
    if not (inline := _INLINE.match(url)):
        return "it is not an attached PNG, JPEG, GIF or WebP file"
    data = url[inline.end() :]
    if _size(data) > MAX_IMAGE:
        return f"it is larger than {MAX_IMAGE >> 20} MiB"
    total = _size(data) + sum(_size(block["data"]) for block in taken)
    if len(taken) == MAX_IMAGES or total > MAX_TOTAL:
        return f"a prompt holds at most {MAX_IMAGES} images, and {MAX_TOTAL >> 20} MiB of them"
    return {"type": "image", "mimeType": inline[1], "data": data}


def _size(base64_text: str) -> int:
    return len(base64_text.rstrip("=")) * 3 // 4
