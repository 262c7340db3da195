"""Container engines behind one small interface: Docker, Podman and Kubernetes.

An engine's job is to start one command in a hardened container, to hand back that command's stdin
and stdout, and to remove the container afterwards. It knows nothing of agents, ACP or the proxy.

The invariant is that a container has no network, no capabilities, no way to gain privileges, a
read-only root and the limits that the user set, or else it does not start. Engines drop settings
that they cannot honour, and proxies and webhooks rewrite requests, so each engine reads back what
was really created before it runs. This stops an agent from reaching the network (G2) or exhausting
the host (G5) through a container that is weaker than the one we asked for. Containers are labelled
with their owner, so that the next start can remove those of an owner that was killed.

Start with `base.py`, the interface. The hardening is in `docker/request.py` and
`kubernetes/manifest.py`. `tests/engines/conformance` runs the same checks on every engine.
"""
