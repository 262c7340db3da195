"""The Agent Client Protocol (ACP), and the guard that every message of it passes.

ACP assumes that the agent is trusted. It lets the agent ask its client to read a file, run a
command or open a link, and it lets the client hand over MCP servers with their keys. An editor
would do all of that on the host, where no container is in the way.

The invariant is that no ACP message acts on the host for the agent, or carries a host secret in to
it. Files and terminals are served inside the container. A method that we do not know is refused.
Every front uses the same guard, so none has a rule of its own. This upholds G1 to G4 for the
protocol, and the bounds on messages and open requests uphold G5.

The attack that it stops is a prompt injection that sends `fs/read_text_file` for `~/.ssh/id_rsa`,
or `terminal/create` with `curl ... | sh`, and has the editor carry it out.

Start with `guard.py`, which routes each message. Then read:

    framing.py          JSON-RPC lines, and the bounds on one message
    client_filter.py    what of the client's messages reaches the agent
    agent_requests.py   who answers each request of the agent
    client_side.py      requests that are put to the client, and what its user is told
    known_protocol.py   the version, methods and capabilities that may pass
    message_filter.py   what is taken out of a message that passes
    elicitation.py      which links the user may be asked to open
    files.py            `fs/*`, with `guest/acp_files.py` as its other half
    terminals.py        `terminal/*`
    permissions.py      the answer to a permission request
    output_masking.py   keys that the agent prints
    turn_recorder.py    one turn's reply and tool calls
"""
