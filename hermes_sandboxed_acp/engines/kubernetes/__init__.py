"""Kubernetes, with one pod for each container that a sandbox asks for.

A pod always gets a network interface, and a NetworkPolicy always lets it reach its own node. So an
init container takes the interfaces down, and the pod reports what ways out it still has before it
runs the command. The invariant is that the command runs only if there are none, which stops an
agent from reaching the node, the cluster's services or a cloud's metadata address. Where a
namespace forbids that init container, the user may accept a NetworkPolicy in its place, and it is
then tested against a control pod.

Start with `manifest.py`, which is the pod, and `guest/pod.py`, which is what runs in it.
`engine.py` takes it from creation to removal.
"""
