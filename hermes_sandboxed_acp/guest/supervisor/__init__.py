"""The supervisor: PID 1 of every sandbox, and the far end of the channel.

Its job is to start processes, and to carry their stdio and their TCP connections over its own
stdin and stdout, which the engine attaches to the host. That is the container's only way out.

It keeps three invariants:

- The container does not outlive its owner. The supervisor exits, and the kernel then kills every
  other process, when its input ends or the host has been silent for the lease.
- The agent cannot reach the channel, although it runs as the same user. The supervisor is not
  dumpable, so its descriptors and its memory are closed to `/proc` and to `ptrace`.
- Nothing leaves the container once a hidden or protected path has lost its mount.

It makes no decision about the network, and the host checks every frame that it sends.

The modules are joined into one program by `channel/guest_code.py`, which drops their relative
imports. They therefore share one namespace: import names with `from .module import name`, and
define no top-level name twice. Start with `main.py`, then read:

    protocol.py    the frames, which the host imports too
    loop.py        waiting for descriptors, and the buffer of frames for the host
    commands.py    what each frame from the host does
    streams.py     one pipe, terminal or socket, with flow control
    processes.py   starting, signalling and reaping processes
    listeners.py   loopback listeners
    resolver.py    names and listeners for programs that ignore the proxy
    dialling.py    connecting to a server inside, for a published port
    home.py        the files of HOME, and its links to the caches
    mounts.py      noticing that a mount has gone
    isolation.py   checks of the container, and the supervisor's own defences
"""
