"""How a turn goes: baseline, run, cancel or time-out, report.

Every front runs its turns through the one `TurnRunner`. It keeps one invariant: a turn that has
started ends with a report of its changes, whatever ends it. Without that, an agent could plant a
file for the host to run and then hang, crash or wait for a Ctrl-C, so that nobody is told (G4).
In a copied workspace the report is also what saves the agent's work (G6).

Start with `turn.py` for the states, and then `runner.py`. `prompt.py` and `command.py` are the two
kinds of work. `agent_process.py` puts the guard on an agent, `conversation.py` is our own client's
use of all this, `continuation.py` lets a later run go on with it, and `run_policy.py` decides what
a front's run may do.
"""
