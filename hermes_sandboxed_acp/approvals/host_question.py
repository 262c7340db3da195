"""Turns a connection to an unlisted host into the text that a person sees.

The agent chose the name, and may have chosen it to pass for another:

    github.example with a Cyrillic i      is shown as xn--gthub-n2e.example, with a warning
    rnaven.example, g1thub.example        are repeated in capitals: RNAVEN, G1THUB
    github.example.evil.example           is followed by its end, which says who owns it
"""

from ..policy.network.hosts import Endpoint, is_address
from .question import Question

# Prompts cut a long line at its end, which is the part of a name that counts.
_MAX_SHORT = 44


def host_question(target: Endpoint, *, offers_always: bool) -> Question:
    """A normalised name has only ASCII letters, digits, `-`, `_` and dots, so needs no escaping."""
    host, whole = target.host, str(target)
    short = whole if len(whole) <= _MAX_SHORT else "…" + whole[-_MAX_SHORT:]
    lines = [whole] if short == whole else [f"A long name that ends in {short}", whole]
    if is_address(host):
        lines.append("This is a bare address, which says nothing of its owner.")
    else:
        if "xn--" in host:
            lines.insert(1, "Beware: xn-- stands for letters that may imitate others.")
        if (ending := _ending(host)) != host:
            lines.append(f"The name ends in {ending}.")
        lines.append(f"In capitals: {host.upper()}")
    return Question(
        f"Connect to {short}, which is on no list?",
        "\n".join(lines),
        scope="this host and port",
        offers_always=offers_always,
        is_about_host=True,
    )


def _ending(name: str) -> str:
    """The last two labels, or three where those are of the form `co.uk`."""
    labels = name.split(".")
    is_country_group = len(labels) > 2 and len(labels[-1]) == 2 and len(labels[-2]) <= 3
    return ".".join(labels[-3 if is_country_group else -2 :])
