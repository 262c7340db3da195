"""Which requests a model's vendor may be sent, so that it cannot be used as a relay.

A vendor will fetch a URL, search the web or call an MCP server if a request asks it to, and no
host list sees that connection. Its API has many other ways to the same end, such as webhooks,
hosted agents and batches that are read from an uploaded file. So on a vendor's brokered hosts
every request is one of four kinds:

    a read            GET, HEAD or DELETE with no body       passes
    an upload         a path in `uploads`                    passes, and is streamed
    a model request   a path in `model_requests`             passes once its JSON is filtered
    anything else     another path, or a WebSocket           is refused
"""

import json
import re
from collections.abc import Iterable, Sequence

from .hosts import Endpoint
from .json_filter import JsonFilter, fold_key
from .overrides import OVERRIDES, parameter_names
from .request import Objection, Request
from .request_body import read_json_object
from .url_paths import glob_matches

HOSTED_TOOLS_REMEDY = (
    "To let the vendor reach the network for the agent, set `network.hosted_tools: allow`."
)

# A company's gateway has paths of its own, and they need not cost the user the whole check.
_UNKNOWN_PATH_REMEDY = (
    "If it is one, add its path to network.vendor_api.model_requests or .uploads. "
    + HOSTED_TOOLS_REMEDY
)

_READ_METHODS = (b"GET", b"HEAD", b"DELETE")
# A path that every server reads alike: no escapes, no parameters, no empty or dot segments.
_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_-][A-Za-z0-9_.:@-]*)+")
_MAX_PATH_SHOWN = 80
_MAX_NAMES_SHOWN = 3


class VendorApi:
    """One profile's description of its vendor's API, and the hosts that serve it."""

    def __init__(
        self,
        hosts: Sequence[Endpoint],
        filters: Sequence[tuple[Sequence[str], JsonFilter]],
        uploads: Iterable[str],
        parameters: Iterable[str],
    ) -> None:
        """`filters` has the paths of each format of model request, with the filter for it."""
        self._hosts, self._filters, self._uploads = hosts, filters, tuple(uploads)
        self._model_requests = [path for paths, _ in filters for path in paths]
        self._parameters = frozenset(parameters)

    def serves(self, target: Endpoint) -> bool:
        return any(host.covers(target) for host in self._hosts)

    def is_model_request(self, request: Request) -> bool:
        return not _is_read(request) and _matches(self._model_requests, request)

    def head_objection(self, request: Request) -> Objection | None:
        """What speaks against a request before any of its body is read."""
        parameters = parameter_names(request)
        header_names = [name.decode() for name, _ in request.headers]
        if any(fold_key(name) in OVERRIDES for name in (*parameters, *header_names)):
            rule = "the request to the vendor overrides its own method or path"
        elif request.wants_websocket:
            rule = "a WebSocket to the vendor cannot be checked for hosted tools"
        elif self.is_model_request(request):
            # Google's APIs can take a request's fields from the query as well as from the body.
            if self._parameters.issuperset(parameters):
                return None
            rule = "the model request has a parameter that is not in network.vendor_api.parameters"
        elif _is_read(request) or _matches(self._uploads, request):
            return None
        else:
            called = f"{request.method.decode()} {request.bare_path}"[:_MAX_PATH_SHOWN]
            rule = f"{called} is no known model request or upload, so it cannot be checked"
            return Objection(rule, _UNKNOWN_PATH_REMEDY)
        return Objection(rule, HOSTED_TOOLS_REMEDY)

    def filter_body(self, request: Request, body: bytes) -> tuple[bytes | None, str]:
        """The JSON to send instead and the rule to report, or (None, "") for a harmless body.

        A harmless body is forwarded byte for byte. Raises ValueError with the rule for a refusal.
        """
        if not body:
            return None, ""
        encoding = ",".join(request.header_values("content-encoding")).lower()
        try:
            document, removed = read_json_object(body, encoding), []
            for paths, json_filter in self._filters:
                if _matches(paths, request):
                    document, taken_out = json_filter.apply(document)
                    removed += taken_out
        except ValueError as error:
            raise ValueError(f"the model request may use hosted tools: {error}") from None
        if not removed:
            return None, ""
        names = list(dict.fromkeys(removed))
        shown = ", ".join(f"`{name}`" for name in names[:_MAX_NAMES_SHOWN])
        more = " and more" if len(names) > _MAX_NAMES_SHOWN else ""
        rule = f"a hosted tool or URL source was taken out of a model request: {shown}{more}"
        # Escapes could make the body six times as large. Only half a surrogate pair needs one,
        # and `backslashreplace` writes that as JSON does.
        filtered = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
        return filtered.encode(errors="backslashreplace"), rule


def _is_read(request: Request) -> bool:
    return request.method in _READ_METHODS and not request.has_body


def _matches(globs: Sequence[str], request: Request) -> bool:
    path = request.bare_path
    return bool(_PLAIN_PATH.fullmatch(path)) and any(glob_matches(glob, path) for glob in globs)
