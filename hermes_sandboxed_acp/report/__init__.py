"""What the user is told and what is written down: notices, denials and the audit log.

A sandbox is only as good as its report. The user relies on it to learn that a connection was
refused, or that a changed file will run on the host (G4).

The invariant is that the agent can neither hide an event from the report nor make the report act.
Every limit is by kind, topic or rule, and what is left out is counted. Secrets are redacted before
anything is stored, and the agent's text is escaped before it is shown.

It stops two attacks. One is a flood: thousands of harmless changes or refusals, made so that the
one that matters falls off the end. The other is a file name or reply that holds a terminal escape
code or a CI workflow command.

Start with `reporter.py`, which the rest of the program calls. Then read:

    denials.py            a turn's denials, bounded by rule
    audit_log.py          the log's format and its bounds
    notices.py            the wording of the notice at the end of a turn
    missing_commands.py   the commands that a turn did not find
    refused_ports.py      the host's ports that a turn looked for inside
    told.py               which standing warnings a workspace has had
    escaping.py           untrusted text for a terminal, a CI log or Markdown

`log` and `diff` show `lines.py`'s styled lines, which `story.py`, `run_list.py` and `patch_view.py`
make from a log or a patch.
"""
