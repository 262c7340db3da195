"""ACP coding agents in a locked container. The command, the config and the JSON are public; no Python name is."""

__all__: list[str] = []
