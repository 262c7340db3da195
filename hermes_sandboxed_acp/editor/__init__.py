"""The front for editors: `acp-sandbox serve` stands in for the agent on our own stdio.

An editor runs on the host and trusts its agent with files and terminals. So no message of the
agent's reaches it but through the guard in `acp/`, and no prompt reaches the agent but as a turn
of the runner in `turns/`. This package adds no rule to theirs. Its job is to make a series of
containers look like one process, and to see that every request gets an answer.

Start with `proxy.py`, which relays. `prompts.py` runs turns, and `backend.py` replaces the agent.
"""
