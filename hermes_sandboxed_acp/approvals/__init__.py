"""Answers an agent's permission requests: by a setting, by rules, by a reviewer or by a person.

This is a second layer. An agent can act without asking, so the container remains the boundary.

The invariant is that a request is allowed only by an explicit yes, and no further than the person
was told. A time-out, a missing person and a malformed request all deny, and a reviewer that fails
hands the request to a person. Every decision is in the audit log with its rule.

The attack that it stops is a request written to deceive whoever judges it: a command that redraws
the terminal, hides code in what looks like a secret, or argues its own case to the reviewer.

Start with `approver.py`, which has the order of the steps. The rules themselves are pure, in
`policy/commands/`. `question.py` makes the text that a person sees, and `terminal.py` asks it.
`jev.py` is the client of the optional reviewer, which `smart_approval.py` also lends to Hermes.

`hosts.py` asks the same person (`person.py`) about a host that is on no list, in the words of
`host_question.py`. That decides about the boundary itself, so no rule or reviewer answers it.
"""
