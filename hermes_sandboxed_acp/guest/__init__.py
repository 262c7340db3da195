"""Every line of ours that runs in the container, and nothing else.

These programs are sent in as text at each start (`channel/guest_code.py`), so an image needs
nothing of ours and the two sides cannot be of different versions. They use only the standard
library of Python 3.9, which is all that an image has to offer. The host imports only what both
sides must agree on: `supervisor/protocol.py`, and the signs of an install in `environments.py`.

The invariant is that no code here holds anything that the agent may not have. Apart from the
supervisor, each program runs as the agent's user, beside the agent, which can tamper with it. So
the host bounds and checks whatever they print. In return, a file operation that the agent steers
through a symlink can reach only the container's own files, never the host's.

Start with `supervisor/`, which is PID 1 and starts all the others. Each other file is a program or
a part of one, and its docstring says which.
"""
