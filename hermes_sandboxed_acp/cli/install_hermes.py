"""`acp-sandbox install-hermes`: places the plugin and the skill in Hermes' home."""

import click

from ..config.loader import profile_names
from ..errors import UsageError
from ..hermes import installation
from ..state import hermes_home
from .output import say


@click.command("install-hermes")
@click.option("--remove", is_flag=True, help="Take the plugin and the skill out again.")
def command(remove: bool) -> None:
    """Register the sandboxed providers with Hermes.

    Run it in Hermes' own Python environment. It writes to $HERMES_HOME, by default ~/.hermes.
    """
    home = hermes_home()
    try:
        folders = installation.remove(home) if remove else installation.install(home)
    except OSError as error:
        raise UsageError(
            "install_failed", f"Cannot write to {home}: {error}.", "Check $HERMES_HOME."
        ) from None
    for folder in folders:
        say(f"{'Removed' if remove else 'Installed'} {folder}")
    if not folders:
        say(f"Nothing of ours is installed in {home}.")
    elif remove:
        say(
            "A `sandbox:` line in Hermes' config does nothing now: "
            "the vendors' own plugins run on the host."
        )
    else:
        providers = [f"{name}-acp-sandboxed" for name in profile_names(hermes=True)]
        say(f"Providers: {', '.join(providers)}")
        say('Restart Hermes, then try: hermes -z "Hello" --provider junie-acp-sandboxed -m junie')
