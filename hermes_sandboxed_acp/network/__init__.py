"""The host's side of a sandbox's network: the proxy, and the broker that holds the keys.

The container has no network. Each TCP connection that a program opens inside arrives here as a
stream of the channel, and goes one way:

    accept   learn which host and port the client wants          connection.py
    decide   ask the policy, and log a refusal                   checkpoint.py
    dial     look the name up, ask about the address, connect    dialler.py
    relay    check the first bytes, then carry the rest          connection.py, http_relay.py

The invariant is that no socket is opened and no request is forwarded unless
`policy.network.decision.EgressPolicy.decide` allowed it (G2), and that a brokered key never enters
the container (G3). That stops a hijacked agent from sending the workspace, or the user's key, to
an attacker: directly, through a server that it shares with an allowed host, or through the vendor.

This package has no rule of its own. Start with `connection.py`; `gateway.py` only assembles the
parts. `token_broker.py` does for a login what `broker.py` does for a key.
`inbound.py` is the one way in, for `publishing.py` and `login_callback.py`.
"""
