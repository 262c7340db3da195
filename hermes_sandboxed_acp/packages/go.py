"""Asks Go for its module proxies and checksum database, and writes its settings for inside."""

import functools
import json
import re

from ..policy.network.index_urls import place_below
from .answer import Answer, logins_in
from .file_hosts import Probe
from .host_tools import HostTools

# These hold patterns of module paths, and decide which modules a proxy or the database hears of.
_PATTERNS = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB")
_KEYWORDS = ("direct", "off")
# A proxy may serve small files itself and send large ones from elsewhere, so the sample is large.
# Only the head of the answer is read.
_SAMPLE, _SAMPLE_VERSION = "github.com/aws/aws-sdk-go", "v1.55.5"


def ask_go(tools: HostTools) -> Answer:
    answer = Answer(tools)
    names = ("GOENV", "GOPROXY", "GOSUMDB", *_PATTERNS)
    said = json.loads(tools.run(tools.find("go"), "env", "-json", *names))
    sources = logins_in(tools, ("GOPROXY", "GOSUMDB"), tools.settings_files(said["GOENV"]))
    # The database is `off`, or `NAME[+KEY] [URL]`.
    key, _, address = said["GOSUMDB"].partition(" ")
    name = key.partition("+")[0]

    proxies = ""
    for written, separator in re.findall(r"([^,|\s]+)\s*([,|]?)", said["GOPROXY"]):
        url = written if ":/" in written else f"https://{written}"
        if written in _KEYWORDS:
            proxies += written + separator
        elif index := answer.add("an entry of GOPROXY", url, sources, _find_files):
            proxies += index.url + separator
    if name not in ("off", ""):
        url = address.strip() or f"https://{name}"
        asked_directly = functools.partial(_unless_proxied, None if address else name, answer)
        database = answer.add("GOSUMDB", url, sources, asked_directly, lambda _: ())
        key += f" {database.url}" if address and database else ""

    settings = {"GOPROXY": proxies.rstrip(",|"), "GOSUMDB": key} | {n: said[n] for n in _PATTERNS}
    lines = (f"{variable}={value}\n" for variable, value in settings.items() if value)
    answer.home_files[".config/go/env"] = "".join(lines)
    if said["GONOPROXY"]:
        answer.notes.append(
            f"Go fetches {said['GONOPROXY']} from their own hosts, which this does not allow."
        )
    return answer


async def _find_files(probe: Probe) -> bool:
    await probe.follow(f"{probe.index.url.rstrip('/')}/{_SAMPLE}/@v/{_SAMPLE_VERSION}.zip", _SAMPLE)
    return True


async def _unless_proxied(name: str | None, answer: Answer, probe: Probe) -> bool:
    """Grants the database's own host, unless a proxy offers it. Go then never goes there."""
    proxies = [index for index in answer.indexes if index.places] if name else []
    for proxy in proxies[:1]:
        url = f"{proxy.url.rstrip('/')}/sumdb/{name}/supported"
        if await probe.client.has(url, proxy):
            return True
    top = place_below(probe.index.url).removesuffix("**")
    for path in ("latest", "lookup/**", "tile/**"):
        await probe.add(top + path)
    return True
