"""The plugin that Hermes loads. It registers our provider names, and hands requests to the package.

Invariant: a name that the user has sandboxed stays ours, even if the package is gone or the config
is broken. If this plugin failed to load, Hermes would quietly give the name back to the vendor's
own plugin, which runs the agent on the host. So only the standard library and Hermes are imported
here, and the package is imported by its first use, where a failure is shown.

Start with `registration.py`. `takeover.py` chooses the names, and `client.py` passes a request on.
`warming.py` starts the sandbox ahead of an interactive Hermes' first message.
"""

from .registration import register_providers

register_providers()
