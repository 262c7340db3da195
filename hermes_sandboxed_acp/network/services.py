"""The parts that the gateway assembles once, and hands to every connection."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..policy.network.credentials import Grant
from ..report.reporter import Reporter
from .checkpoint import Checkpoint
from .dialler import Dialler

if TYPE_CHECKING:
    from .certificate_authority import CertificateAuthority
    from .token_broker import TokenBroker


@dataclass(frozen=True)
class Services:
    """What all of one sandbox's connections share."""

    checkpoint: Checkpoint
    dialler: Dialler
    grants: Sequence[Grant]
    authority: "CertificateAuthority | None"  # None without rules and brokered credentials
    reporter: Reporter
    tokens: "TokenBroker | None" = None
