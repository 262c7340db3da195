"""The states of a sandbox, and every move between them.

A sandbox outlasts its containers. Mounts cannot be changed once a container runs, so a new secret
in the workspace needs a new container, and so does a crash. The workspace, with its record of what
has changed, stays the same throughout. A sandbox therefore goes round this loop once for each
container, and has at most one container at a time:

    IDLE --LAUNCH--> CREATING --CREATED--> PREPARING --PREPARED--> READY
     ^  ^               |                      |                     |
     |  +----FAILED-----+                    REMOVE                REMOVE
     |                                         v                     |
     +----------------REMOVED-------------- REMOVING <---------------+

CLOSE leads from any state to CLOSED, which nothing leaves.

The gap between PREPARING and READY is the one that matters for security. In PREPARING only our own
scripts run inside, so their answers about the mounts can be believed. `Sandbox.spawn` refuses to
start anything in that state, and from READY on all that comes out of the container is untrusted.

A container that dies by itself causes no move. The sandbox stays READY with a failed channel, which
holds the reason, until its owner stops or relaunches it. `Sandbox.running` tells the two apart.
"""

import enum


class State(enum.Enum):
    IDLE = "has no container"
    CREATING = "is scanning the workspace, or waiting for the engine"
    PREPARING = "has a container that is not yet checked"
    READY = "has a checked container, in which the agent may run"
    REMOVING = "is waiting for its container to be gone"
    CLOSED = "is closed"


class Event(enum.Enum):
    LAUNCH = enum.auto()
    FAILED = enum.auto()
    CREATED = enum.auto()
    PREPARED = enum.auto()
    REMOVE = enum.auto()
    REMOVED = enum.auto()
    CLOSE = enum.auto()


TRANSITIONS = {
    (State.IDLE, Event.LAUNCH): State.CREATING,
    # An engine leaves nothing behind when its start fails, so there is nothing to remove.
    (State.CREATING, Event.FAILED): State.IDLE,
    (State.CREATING, Event.CREATED): State.PREPARING,
    (State.PREPARING, Event.PREPARED): State.READY,
    (State.PREPARING, Event.REMOVE): State.REMOVING,
    (State.READY, Event.REMOVE): State.REMOVING,
    (State.REMOVING, Event.REMOVED): State.IDLE,
    **{(state, Event.CLOSE): State.CLOSED for state in State},
}

WITH_A_CONTAINER = frozenset({State.PREPARING, State.READY})
