"""The base image with Debian's Node and Java added. Built once, and found again by its tag."""

import hashlib

from docker.errors import ImageNotFound

from .rig import IMAGE, SUPPORT, engine

RECIPE = SUPPORT.parent / "egress/clients"


def client_image():
    client = engine()
    inputs = (RECIPE / "Dockerfile").read_bytes() + client.images.get(IMAGE).id.encode()
    tag = f"acp-sandbox-test:clients-{hashlib.sha256(inputs).hexdigest()[:12]}"
    try:
        client.images.get(tag)
    except ImageNotFound:
        client.images.build(
            path=str(RECIPE), tag=tag, network_mode="host", forcerm=True, timeout=900
        )
    return tag


if __name__ == "__main__":
    print(client_image())
