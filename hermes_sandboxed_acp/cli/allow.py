"""`acp-sandbox allow`: remember hosts for a workspace, list them, or take them back."""

from collections.abc import Sequence
from pathlib import Path

import click

from ..config import remembered
from ..config.network import Network, allowed_host
from ..config.schema import Settings
from ..errors import UsageError
from ..policy.network.decision import Attempt, EgressPolicy, allowed_endpoints
from ..records import Denial
from ..report import escaping
from .output import say
from .workspace_options import ChosenWorkspace, workspace_options


@click.command("allow")
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
@click.option(
    "--packages",
    multiple=True,
    metavar="TOOLS",
    help="Let these install from your own indexes: pip, uv, npm, pnpm, yarn, cargo, go, maven.",
)
@click.option(
    "--files-from",
    multiple=True,
    metavar="HOST|URL",
    help="With --packages: where an index keeps its files, if it does not say. Repeatable.",
)
@click.option("--forget", is_flag=True, help="Take these back.")
@workspace_options
def command(
    hosts: tuple[str, ...],
    packages: tuple[str, ...],
    files_from: tuple[str, ...],
    forget: bool,
    workspace: ChosenWorkspace,
) -> None:
    """Let agents in this workspace reach a host, from now on.

    The hosts are kept outside the workspace, and a sandbox that is running obeys from its next
    connection. With no argument, this lists them.
    """
    entries = list(dict.fromkeys(map(_entry, hosts)))
    if packages or files_from:
        from . import allow_packages

        # In `--packages pip npm`, the second tool would be taken for a host.
        if entries:
            remedy = "Join tools with commas, as in pip,npm, and allow hosts in another command."
            raise UsageError("bad_usage", "--packages cannot be given with a host.", remedy)
        return allow_packages.change(workspace, packages, files_from, forget)
    if forget and not entries:
        raise UsageError("bad_usage", "Name what to forget.", "`acp-sandbox allow` lists it.")
    if forget:
        _forget(workspace.settings, entries)
    elif entries:
        _remember(workspace, entries)
    else:
        _list(workspace)


def _entry(typed: str) -> str:
    try:
        return allowed_host(typed)
    except ValueError as error:
        raise UsageError("bad_usage", f"Nothing was changed: {error}.") from None


def _remember(workspace: ChosenWorkspace, entries: Sequence[str]) -> None:
    remembered.remember(workspace.root, entries)
    network = workspace.settings.network
    refusals = {entry: _refusal(network, entry) for entry in entries}
    if allowed := [entry for entry in entries if not refusals[entry]]:
        say(f"Agents in {_shown(workspace.root)} may now reach {', '.join(allowed)}.")
    for entry, denial in refusals.items():
        if denial:
            say(f"{entry} is remembered, but stays refused: {denial.rule}. {denial.remedy}")


def _forget(settings: Settings, entries: Sequence[str]) -> None:
    network = settings.network
    known = remembered.hosts_now(network)
    for folder in network.remembered_for:
        remembered.forget(folder, entries)
    for entry in entries:
        said = f"Forgot {entry}." if entry in known else f"{entry} was not remembered here."
        # Nobody should believe that a host is shut out while another entry lets it through.
        if other := _covering(network, entry):
            said += f" It is still allowed, as {other} ({_source_of(settings, other)})."
        say(said)


def _list(workspace: ChosenWorkspace) -> None:
    """The hosts and the package grants alone go to stdout, one on each line."""
    from .allow_packages import listing

    network = workspace.settings.network
    hosts = remembered.hosts_now(network)
    grants = listing(workspace)
    if not (hosts or grants):
        say(f"No host is remembered for {_shown(workspace.root)}.")
    for entry in hosts:
        click.echo(entry)
        if denial := _refusal(network, entry):
            say(f"{entry} stays refused: {denial.rule}.")
    for line in grants:
        click.echo(escaping.line(line))


def _refusal(network: Network, entry: str) -> Denial | None:
    """The proxy's own answer, if it is no. For `*.name`, the question is about some subdomain."""
    target = str(allowed_endpoints([entry])[0]).replace("*", "_")
    policy = EgressPolicy(remembered.allowed_now(network), network.deny, network.hosts)
    decision = policy.decide(Attempt(target))
    return decision if isinstance(decision, Denial) else None


def _covering(network: Network, entry: str) -> str | None:
    """The entry by which `entry` may be reached, if it may."""
    if _refusal(network, entry):
        return None
    target, allowed = allowed_endpoints([entry])[0], remembered.allowed_now(network)
    return next((other for other in allowed if allowed_endpoints([other])[0].covers(target)), None)


def _source_of(settings: Settings, entry: str) -> str:
    origins = settings.sources.origins.get("network.allow", ())
    return next((source for source, entries in origins if entry in entries), "remembered")


def _shown(folder: Path) -> str:
    return escaping.line(str(folder))
