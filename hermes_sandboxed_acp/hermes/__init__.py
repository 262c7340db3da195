"""The front that makes a sandboxed agent a model provider of Hermes Agent.

Hermes thinks that it is talking to a chat model. This package turns each chat request into an ACP
turn in a container, and the turn's result into a chat reply. It is the only package that imports
Hermes. It holds no rule of its own: `turns/run_policy.py` and `policy/` decide, and it applies
them.

Invariant: nothing that the agent writes makes Hermes act on the host, except a call to a tool that
the user's config forwards. Hermes trusts a model's reply far more than we can. It runs any tool
that a reply calls, its gateway sends any file that a reply names, and by default it asks the same
model whether a command is safe. A prompt injection in the workspace would turn each of these into a
way out of the container.

A request passes through these modules, which is also the order in which to read them:

    provider       sorts the request by its purpose, on Hermes' thread, and bounds `side_requests`
    pool           moves it to our event loop, and finds its warm conversation
    conversation   runs the turn, with the prompt that `session` makes by way of `transcript`
    unrecorded     adds the work that Hermes' history lacks, as after Ctrl-C
    draft          collects the agent's words and thoughts, and the rows of its `activity`
    forwarded      filters the calls that it asks Hermes to run, by text or through `tool_server`
    reports        adds our `notices`, with the `remedies` and `config_keys` of a Hermes user
    outgoing       escapes and defuses all text, and `attachments` copies the files that it names
    replies        gives the result the shapes that Hermes waits for, and feeds its `screen`

The small plugin in `hermes-plugin/`, which `installation` places, is what Hermes loads. A plugin of
an earlier release may still be in place, so the names that it calls must stay: `provider.begin`,
`provider.warm_up`, `jev.begin`, `caller.note_caller`, `catalogue.model_ids` and
`host.settings_for`.
"""
