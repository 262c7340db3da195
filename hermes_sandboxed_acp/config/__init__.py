"""Reads the user's config, and merges it with profiles, variables and flags into frozen `Settings`.

One schema describes every key. An agent's profile, each block of the user's file, the environment
and the command line are all layers of that schema. Later layers replace scalars, and add to lists.

Invariant: a mistake never drops a policy silently. A misspelt key, a lost indent or a repeated
block is an error, since the user would otherwise believe in a `hide` or `deny` that nobody
enforces.

Config is trusted, so it never comes from the workspace unless `--config` names it. Otherwise a
hostile repository, or an agent's earlier turn, could allow itself a host or reveal a secret.

Start with `schema.py`, which lists the keys and imports the larger sections from files of their
own. Then `loader.load` stacks the layers: `document.py` reads the YAML, `values.py` parses each
value, and `layers.py` checks and merges them. What a front adds to the result is in
`turns/run_policy.py`.
"""
