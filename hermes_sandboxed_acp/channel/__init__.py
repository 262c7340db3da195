"""The one connection between the host and a container: the stdio of its PID 1, multiplexed.

A container has no network and no mounted socket. Everything crosses this channel: the agent's ACP
messages, the output of commands, files, and each TCP connection that is made inside. The far end
is the supervisor, in `guest/supervisor/`.

The invariant is that nothing which arrives can cost the host more than a fixed amount of memory,
or make it do anything but offer a connection to the proxy. Frames have a largest size, streams
have a credit window, and connections are counted. A frame that breaks a rule ends the sandbox.
This stops a hostile image, or an agent that has taken over the supervisor, from flooding the host
or from posing as a process that the host never started.

Start with `host.py`, which has the `Channel`. `frames.py` parses, `streams.py` has the flow
control, and `wire.py` has the two interfaces that engines and the proxy are written against.
`guest_code.py` loads the programs that are sent in, and `home.py` moves files to and from HOME.
"""
