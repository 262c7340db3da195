"""Runs ACP coding agents in a locked container.

The command, the config and the JSON are public; no Python name is. docs/architecture.md says where
to start reading, for each guarantee.
"""

__all__: list[str] = []
