"""Agent profiles, their images and their logins.

An agent is data: each YAML file here is one layer of config, and the code names no vendor. A login
lives on the host, and only the files that its profile lists go into or come out of a container.
That stops an agent from leaving settings or hooks behind for a later run, or from reading another
agent's login (G3).

Start with `gemini.yaml`. `images.py` names a profile's image, `building.py` builds it, and
`logins.py` keeps a login that is not brokered in step with `login_store.py`. `brokered/` has what
`broker: true` adds to a profile.
"""
