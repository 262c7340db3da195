"""Which agents there are, and whose plain provider names the user has asked us to take.

In doubt we take the names: the turn then fails on the package's check of the config, where it would otherwise run
the vendor's agent on the host.
"""

import importlib.util
from difflib import get_close_matches
from pathlib import Path

PACKAGE = "hermes_sandboxed_acp"
SHIPPED = ("claude", "codex", "cursor", "gemini", "junie", "shell")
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
    spec = importlib.util.find_spec(PACKAGE)
    installed = Path(spec.origin).parent.glob("agents/*.yaml") if spec and spec.origin else ()
    own = _block(_block(config, "acp_sandbox"), "agents")
    return sorted({*SHIPPED, *(path.stem for path in installed), *map(str, own)})


def aliases(agent, config, unparsed_text=""):
    """`unparsed_text` is the config file, when Hermes could make nothing of it."""
    vendor_block, names = VENDORS.get(agent, (None, ()))
    common = _block(config, "acp_sandbox")
    own = _block(_block(common, "agents"), agent)
    vendor = _block(config, vendor_block)
    more = own.get("aliases") or []
    names = (*names, *map(str, more if isinstance(more, list) else [more]))

    in_doubt = vendor_block and (
        (agent in unparsed_text and "sandbox" in unparsed_text)
        or any(
            "sandbox" in f"{key}{value}"
            for key, value in config.items()
            if _misspelt(vendor_block, [key])
        )
        or (not vendor and ("sandbox" in str(config.get(vendor_block)) or "sandbox" in config))
        or _misspelt("sandbox", vendor)
    )
    chosen = [
        block["sandbox"]
        for block in (common, own, vendor)
        if block.get("sandbox") not in (None, "")
    ]
    switched_on = chosen and str(chosen[-1]).strip().lower() not in ("off", "false", "no")
    return names if in_doubt or switched_on else ()
