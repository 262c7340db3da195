"""Hands the tokens of package indexes to the broker, which adds them to requests that only read."""

from collections.abc import Iterable, Mapping

from ..config.index_tokens import IndexToken
from ..policy.network.credentials import Grant
from ..policy.network.index_urls import endpoint_of, reading_rule
from ..report.reporter import Reporter
from .index_tokens import read_token

# This is for a tool that will not send a request without a token. The broker adds the real one
# whatever the client sends, so this need not be hard to guess.
PLACEHOLDER = "acp-sandbox-placeholder"


def index_grants(
    wanted: Iterable[IndexToken], environ: Mapping[str, str], reporter: Reporter
) -> list[Grant]:
    """A token that is gone does not stop the run, which may not install anything."""
    grants = []
    for url, source, paths in wanted:
        token = read_token(url, source, environ)
        if token is None:
            reporter.tell(
                f"The token for {url} is no longer in {source.place}, so none is sent. "
                "Put it back, or run `acp-sandbox allow --packages` for that tool again."
            )
            continue
        endpoint = endpoint_of(url)
        # The broker masks each grant's key in the index's answers, so each spelling gets a grant.
        for secret in token.secrets:
            reporter.redactor.add(secret)
            grant = Grant(
                variable=f"for {url}",
                hosts=(endpoint,),
                headers=(),
                inside=PLACEHOLDER.encode(),
                key=secret.encode(),
                rules=(reading_rule(endpoint, paths),),
                signs=(token.header.encode(), token.value.encode()),
                plain_http=url.startswith("http:"),
            )
            grants.append(grant)
    return grants
