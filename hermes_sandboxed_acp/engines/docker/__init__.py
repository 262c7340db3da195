"""Docker and Podman, through the Docker API."""
