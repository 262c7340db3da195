"""The supervisor's start and its main loop."""

from __future__ import annotations

import fcntl
import os
import time

from .commands import Host
from .isolation import hide_from_the_agent, require_own_process_table, start_watchdog
from .loop import READ, dispatch_events, outbox, watch
from .mounts import POLLING_SECONDS, mount_watch
from .processes import start_reaping
from .streams import PIPE_CAPACITY

F_SETPIPE_SZ = 1031
TICK_SECONDS = 1


def main() -> None:
    require_own_process_table()
    hide_from_the_agent()
    start_reaping()
    postpone_watchdog = start_watchdog()

    for descriptor in (0, 1):
        os.set_blocking(descriptor, False)
    # A larger pipe means fewer reads. Not every engine gives us a pipe.
    try:  # noqa: SIM105 - importing contextlib would slow every start
        fcntl.fcntl(0, F_SETPIPE_SZ, PIPE_CAPACITY)
    except OSError:
        pass
    host = Host()
    watch(0, READ, host.ready)

    then = time.monotonic()
    while host.silence < host.lease:
        postpone_watchdog()
        dispatch_events(POLLING_SECONDS if mount_watch.polling else TICK_SECONDS)
        mount_watch.vet_outbox()
        outbox.flush()
        # While a laptop sleeps, the host is not to blame for its silence. So a pass counts as two
        # ticks at most, however long it took.
        now = time.monotonic()
        host.silence += min(now - then, 2 * TICK_SECONDS)
        then = now


if __name__ == "__main__":
    main()
