"""Which agents there are, and whose plain provider names the user has asked us to take.

In doubt we take the names. The turn then fails on the package's check of the config, where it would
otherwise run the vendor's agent on the host.
"""

import importlib.util
from difflib import get_close_matches
from pathlib import Path

PACKAGE = "hermes_sandboxed_acp"
# These two tables repeat the profiles, which may be gone with the package. A test compares them.
SHIPPED = ("claude", "codex", "copilot", "cursor", "gemini", "junie", "opencode", "shell", "vibe")
VENDORS = {
    "junie": ("junie_acp", ("junie-acp", "junie", "jetbrains-junie-acp", "junie-acp-agent")),
    "cursor": ("cursor_acp", ("cursor-acp", "cursor")),
}


def _block(parent, key):
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _misspelt(word, keys):
    spellings = (
        str(key).partition(".")[0].strip().lower().replace("-", "_") for key in keys if key != word
    )
    return bool(get_close_matches(word, list(spellings), 1, 0.8))


def agent_names(config):
    """The agents known here, those of a newer package, and the user's own."""
    spec = importlib.util.find_spec(PACKAGE)
    installed = Path(spec.origin).parent.glob("agents/*.yaml") if spec and spec.origin else ()
    own = _block(_block(config, "acp_sandbox"), "agents")
    return sorted({*SHIPPED, *(path.stem for path in installed), *map(str, own)})


def aliases(agent, config, unparsed_text=""):
    """The plain provider names to take for `agent`. `unparsed_text` is a broken config's text."""
    vendor_block, names = VENDORS.get(agent, (None, ()))
    common = _block(config, "acp_sandbox")
    own = _block(_block(common, "agents"), agent)
    more = own.get("aliases") or []
    names = (*names, *map(str, more if isinstance(more, list) else [more]))

    # As in the package, the last block that has the key wins.
    blocks = (common, own, _block(config, vendor_block))
    chosen = [block["sandbox"] for block in blocks if block.get("sandbox") not in (None, "")]
    if chosen and str(chosen[-1]).strip().lower() not in ("off", "false", "no"):
        return names
    if vendor_block and _tried_to_sandbox(agent, vendor_block, config, unparsed_text):
        return names
    return ()


def _tried_to_sandbox(agent, vendor_block, config, unparsed_text):
    """Whether the config looks like a failed attempt at `junie_acp: {sandbox: docker}`."""
    if agent in unparsed_text and "sandbox" in unparsed_text:
        return True
    for key, value in config.items():
        # The block's name is misspelt, as in `junie-acp:` or `junie_acp.sandbox:`.
        if _misspelt(vendor_block, [key]) and "sandbox" in f"{key}{value}":
            return True
    vendor = _block(config, vendor_block)
    if not vendor:
        # The line has lost the space after its colon, or its indent.
        return "sandbox" in str(config.get(vendor_block)) or "sandbox" in config
    return _misspelt("sandbox", vendor)
