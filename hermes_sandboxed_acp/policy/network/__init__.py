"""Decides what may leave a sandbox over the network. Nothing here does I/O.

The invariant (G2) is that the agent reaches no address but the allowed ones, neither by itself
nor through its model's vendor. A second one (G3) is that a brokered key goes only to its own hosts.

An attacker who controls the agent will try another spelling of a denied name, an allowed name that
resolves to a private address, an allowed CDN with another site's name inside the connection,
someone else's API key on an allowed host, and a model request that has the vendor fetch a URL.

Start with `decision.py`. Its `EgressPolicy.decide` is the only function that answers "may this go
out?", and the other modules supply its parts:

    hosts.py           the one spelling of a name, and the entries of host lists
    addresses.py       which addresses are not the public internet
    client_hello.py    the protocol, and the host name, in a client's first bytes
    request.py         an HTTP request as the checks see it
    request_rules.py   which methods and paths a narrowed host, or a key, is limited to
    url_paths.py       reads a path in only one way, or not at all; and matches globs
    overrides.py       what makes a server act on another request than the one that was judged
    url_attempt.py     a URL as an attempt, for `policy --check` and for links
    credentials.py     which keys a request may carry, and where the real key goes
    token_urls.py      what becomes of a request for a login's tokens
    vendor_api.py      which requests a model's vendor may be sent
    request_body.py    reads a model request's body in only one way, or not at all
    json_filter.py     takes hosted tools and URL sources out of that body
"""
