"""Assembles one sandbox's network from its settings, and takes the connections that come out."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..channel.wire import Duplex
from ..config.network import Credential, Network
from ..config.remembered import allowed_now
from ..guest.supervisor.protocol import MAX_CONNECTIONS
from ..policy.network.decision import EgressPolicy, allowed_endpoints
from ..policy.network.request_rules import hosts_opened_by
from ..report.reporter import Reporter
from .broker import model_posts, read_grants, vendor_api_for, with_model_paths
from .checkpoint import AddedHosts, Checkpoint
from .dialler import Dialler
from .open_files import room_for_sockets
from .services import Services
from .streams import stop
from .trust_store import TRUST_ENV, HostTrust, certificates_in, read_ca_bundle, trust_files

if TYPE_CHECKING:
    from .token_broker import TokenBroker


class Gateway:
    """A sandbox's only way out.

    The container must be started with `env` and `home_files`, which hold the placeholders for its
    keys and the certificates to trust. `direct_routes` are the hosts that its resolver answers.
    """

    def __init__(
        self,
        network: Network,
        credentials: Sequence[Credential],
        environ: Mapping[str, str],
        reporter: Reporter,
        hosts: AddedHosts | None = None,
        published: Collection[int] = (),
        tokens: "TokenBroker | None" = None,
    ) -> None:
        self.tokens = tokens
        self._serving: set[asyncio.Task[Any]] = set()
        self._admitted = 0  # The others in `_serving` are being turned away.

        allowed = allowed_endpoints([*allowed_now(network), *hosts_opened_by(network.rules)])
        grants = read_grants(with_model_paths(network, credentials), environ, allowed)
        for grant in grants:
            reporter.redactor.add(os.fsdecode(grant.key))
        placeholders = {grant.variable: os.fsdecode(grant.inside) for grant in grants}
        if tokens:
            grants.append(tokens.grant(model_posts(network)))
        urls = tokens.urls() if tokens else None
        vendor_api = vendor_api_for(network, credentials, grants, urls.api_hosts if urls else ())
        if network.index_tokens:
            from .index_grants import index_grants  # It loads the parsers of the tools' settings.

            grants += index_grants(network.index_tokens, environ, reporter)
        policy = EgressPolicy(
            network.allow,
            network.deny,
            network.hosts,
            grants,
            vendor_api,
            network.rules,
            network.unlisted,
            published,
            urls,
        )
        checkpoint = Checkpoint(policy, reporter, hosts)

        roots = read_ca_bundle(network.ca_bundle) if network.ca_bundle else []
        # The host verifies servers with the user's roots alone, never with the broker's own CA.
        dialler = Dialler(checkpoint, HostTrust(roots), environ, reporter)
        authority = None
        if network.rules or any(grant.brokered for grant in grants):
            from .certificate_authority import CertificateAuthority  # `cryptography` loads slowly.

            authority = CertificateAuthority()
            roots = [*roots, *certificates_in(authority.certificate.encode())]
        self._services = Services(checkpoint, dialler, grants, authority, reporter, tokens)

        self.home_files = trust_files(roots) if roots else {}
        self.home_files |= tokens.home_files() if tokens else {}
        self.env = dict(TRUST_ENV) if roots else {}
        for credential in credentials:
            self.env |= credential.with_env if credential.env in placeholders else {}
        if vendor_api:
            self.env |= network.vendor_api.env
        self.env |= placeholders
        self.direct_routes = list(dict.fromkeys((host, port) for host, port in allowed))

    @property
    def policy(self) -> EgressPolicy:
        return self._services.checkpoint.policy

    def get_ready(self) -> None:
        """Begins in a thread what the first request to a model would otherwise wait for."""
        if any(grant.brokered and not grant.signs for grant in self._services.grants):
            self._services.dialler.load_early()

    async def serve_proxy(self, stream: Duplex) -> None:
        """Serves a client that was told to use us as its HTTP proxy."""
        await self._serve(stream, None)

    async def serve_direct(self, stream: Duplex, host: str, port: int) -> None:
        """Serves a client that ignores the proxy, and thinks that it has connected to `host`."""
        authority = f"[{host}]:{port}" if ":" in host and "[" not in host else f"{host}:{port}"
        await self._serve(stream, authority)

    def note_lookup(self, name: str) -> tuple[list[int], list[int]]:
        """`Checkpoint.note_lookup`, for a name that the container's resolver was asked about."""
        return self._services.checkpoint.note_lookup(name)

    async def close(self) -> None:
        await stop(*self._serving)
        if self.tokens:
            await self.tokens.close()
        self._services.dialler.close()

    async def _serve(self, stream: Duplex, authority: str | None) -> None:
        # This loads h11, which a sandbox that opens no connection need not wait for.
        from .connection import Connection

        task = asyncio.current_task()
        assert task
        self._serving.add(task)
        connection = Connection(stream, self._services, authority)
        # Each connection has buffers in our memory and a socket, so their number is bounded (G5).
        room = room_for_sockets(self._admitted + 1)
        admitted = self._admitted < min(MAX_CONNECTIONS, room)
        self._admitted += admitted
        try:
            await (connection.serve() if admitted else connection.turn_away(self._admitted))
        finally:
            self._admitted -= admitted
            self._serving.discard(task)
