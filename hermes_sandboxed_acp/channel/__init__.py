"""The one attached stream between the host and a container, and the supervisor at its far end."""
