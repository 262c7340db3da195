"""Makes the commands in a message fit the way in which we were called.

Hermes' skill runs us with `--hermes` and passes our remedies on. They must carry that option too,
or the next command would read another config.
"""

_for_hermes = False


def address_hermes_user() -> None:
    """Called once `--hermes` is seen. It holds until the process ends, for its last error too."""
    global _for_hermes
    _for_hermes = True


def for_caller(message: str) -> str:
    """One of our own messages, as this caller should read it."""
    if not _for_hermes:
        return message
    from ..hermes.remedies import with_hermes_commands

    return with_hermes_commands(message)
