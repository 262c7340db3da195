"""Recognises secrets in text, and masks them.

The invariant is that a value which the run knows to be a secret never appears as it is in the audit
log, in a file read over ACP, in the agent's reply or in a brokered response. Other secrets are
found by their shape, as well as a shape allows. No input can make this work slow.

Mostly this stops accidents: a key in a source file that would go to the model's vendor, or an `env`
whose output would end in a CI log. It also stops one attack, which is to have an allowed server
send a brokered key back in its response. It cannot stop an agent that encodes what it has read.
For that, a file must be hidden and a key brokered.

Start with `redaction.py`. Then read:

    secret_shapes.py      the patterns, and how they are kept fast
    key_formats.py        the issuers' prefixes, as data
    stream_masking.py     known secrets in the agent's output, across chunks
    response_masking.py   brokered keys in a server's response
    prompt_shield.py      secrets in a Hermes conversation, on their way to the agent
    login_files.py        the tokens in an agent's login file
"""
