"""The container that a run asks its engine for, and the audit log's record of it.

Only what varies from run to run is decided here. The hardening never varies, and each engine adds
it: see `engines/docker/request.py` and `engines/kubernetes/manifest.py`.
"""

from pathlib import Path
from typing import Any

from ..channel.host import HOME, bootstrap_command
from ..config.remembered import allowed_now
from ..config.schema import Settings
from ..engines.base import LABEL, ContainerSpec
from ..files.view import View
from ..files.workspace import Layout


def container_spec(
    settings: Settings, run_id: str, image: str, folder: Path | None, layout: Layout
) -> ContainerSpec:
    limits = settings.container.limits
    set_by_user = [
        name
        for name in ("memory", "cpus", "pids")
        if settings.sources.set_by_user(f"limits.{name}")
    ]
    return ContainerSpec(
        run_id=run_id,
        image=image,
        command=bootstrap_command(limits.lease),
        owner=layout.owner,
        home=HOME,
        limits=limits,
        required_limits=frozenset(set_by_user),
        mounts=layout.mounts,
        start_timeout=settings.turns.start_timeout,
        labels={
            f"{LABEL}.workspace": str(folder) if folder else "",
            f"{LABEL}.agent": settings.profile.agent or "",
        },
    )


def start_record(settings: Settings, image: str, image_id: str, view: View) -> dict[str, Any]:
    """The fields of the audit log's `start` event: the policy under which this container runs."""
    approvals = settings.permissions.approvals
    return {
        "agent": settings.profile.agent,
        "engine": settings.container.engine,
        "runtime": settings.container.runtime,
        "image": image,
        "image_id": image_id,
        "workspace": str(view.workspace.root),
        "start_folder": str(view.start),
        "read": [str(folder.root) for folder in view.read],
        "mode": settings.workspace.mode,
        "permission": settings.permissions.permission,
        "allow": list(allowed_now(settings.network)),
        "deny": list(settings.network.deny),
        "pinned": settings.network.hosts,
        "rules": {"allow": list(approvals.allow), "deny": list(approvals.deny)},
        "reviewer": settings.permissions.reviewer.provider,
        "paths": {
            key: list(getattr(settings.workspace, key))
            for key in ("hide", "reveal", "protect", "unprotect")
        },
        "credentials": [
            f"{credential.env} ({credential.mode})"
            for credential in settings.environment.credentials
        ],
        "limits": vars(settings.container.limits),
    }
