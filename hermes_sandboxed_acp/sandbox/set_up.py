"""What a new container is given before anything runs in it: its network, variables and HOME.

None of it is needed to ask for the container, so this module is imported while the engine works.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..channel.host import SERVICES_ADDRESS, Setup
from ..config.schema import EnvironmentSettings, Settings
from ..files.location import host_umask
from ..files.view import View
from ..network.gateway import Gateway
from ..report.reporter import Reporter
from . import environment, own_setup
from .caches import CACHE_ENV, CACHE_SETTINGS


class Contents(NamedTuple):
    agent_env: dict[str, str]
    given: EnvironmentSettings  # the profile's files, merged with the user's
    setup: Setup


async def contents_of(
    settings: Settings,
    environ: Mapping[str, str],
    reporter: Reporter,
    gateway: Gateway,
    view: View,
    *,
    project: Path | None,
    caches: Iterable[str],
    service_ports: Iterable[int],
) -> Contents:
    given = own_setup.merged_environment(settings, partial(reporter.tell_once, view.workspace.root))
    files = CACHE_SETTINGS | (environment.git_files(project) if project else {})
    files |= environment.home_files(given, environ) | gateway.home_files
    setup = Setup(
        env=environment.BASE_ENV | CACHE_ENV,
        home_files=await own_setup.with_shared_files(settings, files, view, reporter),
        caches=list(caches),
        umask=host_umask(),
        routes=[*gateway.direct_routes, *((SERVICES_ADDRESS, port) for port in service_ports)],
        lease=settings.container.limits.lease,
        # A pod under a NetworkPolicy keeps its interface, and has a check of its own.
        loopback_only=settings.container.engine != "kubernetes",
    )
    return Contents(environment.agent_env(settings.environment, environ, gateway.env), given, setup)
