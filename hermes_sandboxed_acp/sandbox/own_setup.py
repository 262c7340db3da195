"""The user's own set-up in HOME, and the project's instructions for an agent that distrusts it.

Where several things want one path of HOME, the later of these wins:

    share  <  our defaults for tools  <  the profile  <  `home_files`  <  `untrusted_project`

Among the last three, a JSON or TOML file is merged and not replaced. Otherwise one key of the
user's would take away the profile's, which are what turns telemetry off.
"""

import asyncio
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from ..channel.guest_code import guest_source
from ..channel.host import Channel
from ..config.schema import EnvironmentSettings, Settings
from ..config.settings_files import can_merge, merge_settings
from ..files.listing import listing
from ..files.view import View
from ..report import escaping
from ..report.reporter import Reporter

_OUR_FOLDER = ".acp-sandbox"
_MOST_NAMED = 5


def merged_environment(settings: Settings, tell: Callable[[str], None]) -> EnvironmentSettings:
    """The settings with each file that a profile ships merged with the user's versions of it."""
    given = settings.environment
    files = _layered(settings, "home_files", given.home_files, tell)
    if given.trust_project:
        return replace(given, home_files=files)
    distrust = given.untrusted_project
    fixed = _layered(settings, "untrusted_project.home_files", distrust.home_files, tell)
    layers = settings.sources.origins.get("home_files", ())
    shipped = [
        text for source, one in layers if source.startswith("profile ") for text in one.values()
    ]
    for path in filter(can_merge, fixed.keys() & files.keys()):
        fixed[path], changed = merge_settings(path, files[path], fixed[path])
        if changed and files[path] not in shipped:
            tell(
                f"Unless `trust_project` is set, the profile decides these keys of ~/{path}: "
                f"{listing(changed, _MOST_NAMED)}."
            )
    return replace(given, home_files=files, untrusted_project=replace(distrust, home_files=fixed))


def _layered(
    settings: Settings, key: str, latest: Mapping[str, str], tell: Callable[[str], None]
) -> dict[str, str]:
    """A key that the user has written wins, since they meant it. They are told what it undoes."""
    files = {posixpath.normpath(path): text for path, text in latest.items()}
    layers = [
        (source, {posixpath.normpath(path): text for path, text in layer.items()})
        for source, layer in settings.sources.origins.get(key, ())
    ]
    for source, shipped in layers:
        if not source.startswith("profile "):
            continue
        for path in shipped:
            if not can_merge(path) or files.get(path, shipped[path]) == shipped[path]:
                continue
            versions = [layer[path] for _, layer in layers if path in layer]
            if files[path] not in versions:  # A front has put it there after the config was read.
                versions.append(files[path])
            merged = shipped[path]
            for version in versions:
                merged, _ = merge_settings(path, merged, version)
            files[path], changed = merge_settings(path, shipped[path], merged)
            if changed:
                tell(
                    f"Your `{key}` overrides what the profile sets in ~/{path}: "
                    f"{listing(changed, _MOST_NAMED)}."
                )
    return files


async def with_shared_files(
    settings: Settings, ours: dict[str, bytes], view: View, reporter: Reporter
) -> dict[str, bytes]:
    """`ours`, which is all else that HOME starts with, and the files that `share` names."""
    entries = settings.environment.share
    if not entries:
        return ours
    from ..files.shared_home import SharedHome

    profile, root = settings.profile, view.workspace.root
    taken = [*ours, *profile.login.files, *profile.session_files, _OUR_FOLDER]
    home = SharedHome(settings.workspace.hide, taken, root, reporter.redactor)
    shared = await asyncio.to_thread(home.read, entries)
    by_reason: dict[str, list[str]] = {}
    for name, reason in shared.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    named = set(map(posixpath.normpath, entries))
    for reason, names in by_reason.items():
        # What the user asked for by name is said each time. The rest of a folder is said once.
        tell = reporter.tell if named.intersection(names) else partial(reporter.tell_once, root)
        paths = listing([f"~/{name}" for name in names], _MOST_NAMED)
        tell(
            f"`share` leaves out {paths} ({escaping.line(reason)}). "
            "What the agent must have all the same can go under `home_files`."
        )
    if shared.missing:
        paths = listing([f"~/{name}" for name in shared.missing], _MOST_NAMED)
        reporter.tell_once(root, f"`share` finds nothing at {paths}.")
    return shared.files | ours


async def pass_on_instructions(settings: EnvironmentSettings, view: View, channel: Channel) -> None:
    """Call once the workspace is in place.

    The files are read inside the container. So whatever a symlink or an import names, it gets only
    what the agent could read anyway.
    """
    wanted = settings.untrusted_project.instructions
    if wanted and not settings.trust_project:
        request = {"wanted": wanted, "root": str(view.workspace.root), "start": str(view.start)}
        await channel.call(guest_source("instructions.py"), request)
