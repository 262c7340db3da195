"""Prints the address of the Docker or Podman that answers, or else why Docker does not."""

import os
import sys

from hermes_sandboxed_acp.engines.docker.connection import connect
from hermes_sandboxed_acp.errors import StartError

failures = []
for engine in ("docker",) if os.environ.get("DOCKER_HOST") else ("docker", "podman"):
    try:
        print(connect(engine).address.url)
        sys.exit(0)
    except StartError as error:
        failures.append(error)
print(failures[0])
sys.exit(1)
