"""Asks Maven for its repositories and mirrors, and writes its settings for the container."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..channel.host import PROXY_PORT
from ..config.index_tokens import TokenSource
from ..network.index_tokens import expand, parse_xml
from .answer import Answer
from .file_hosts import Probe
from .grant import Index
from .host_tools import HostTools

_EMPTY_PROJECT = (
    "<project><modelVersion>4.0.0</modelVersion>"
    "<groupId>question</groupId><artifactId>question</artifactId><version>1</version></project>"
)
_LISTS = {
    "dependencies": ("repositories", "repository"),
    "plugins": ("pluginRepositories", "pluginRepository"),
}
# As in `[corp (https://mirror.example/maven, default, releases+snapshots)]`.
_REPOSITORY = re.compile(r"([^\s\[]+) \((\S+), default, ([^)]*)\)")
_SAMPLE = "junit/junit/4.13.2/junit-4.13.2.jar"


def ask_maven(tools: HostTools) -> Answer:
    mvn, answer = tools.find("mvn"), Answer(tools)
    usual = (".mavenrc", ".m2/settings.xml", ".m2/settings-security.xml")
    tools.settings_files(*(tools.home / name for name in usual))
    (tools.folder / "pom.xml").write_text(_EMPTY_PROJECT)
    # Without this folder Maven looks for one above, and loads the extensions that it names.
    (tools.folder / ".mvn").mkdir(exist_ok=True)
    said = tools.run(mvn, "--offline", "--batch-mode", "-X", "validate")
    read = re.findall(r"Reading (?:user|global|installation) settings from '?(.*?)'?\r?\n", said)
    files = tools.settings_files(*reversed(read))

    def add(name: str, url: str) -> Index | None:
        sources = [TokenSource(kind, file, name) for kind in ("maven", "url") for file in files]
        return answer.add(f"`{name}`", url, sources, _find_files)

    settings = Element("settings")
    mirrors = SubElement(settings, "mirrors")
    for name, url, mirror_of in _mirrors(tools, files):
        if index := add(name, url):
            # It mirrors itself too, or Maven would block the profile's entry for it on plain HTTP.
            _block(mirrors, "mirror", id=name, url=index.url, mirrorOf=f"{name},{mirror_of}")

    profile = _block(SubElement(settings, "profiles"), "profile", id="acp-sandbox")
    for kind, (list_tag, tag) in _LISTS.items():
        entries = SubElement(profile, list_tag)
        listed = "".join(re.findall(rf"Repositories \({kind}\)\s*: (.*)", said))
        for name, url, serves in _REPOSITORY.findall(listed):
            if "blocked" not in serves and (index := add(name, url)):
                entry = _block(entries, tag, id=name, url=index.url)
                for versions in ("releases", "snapshots"):
                    _block(entry, versions, enabled=str(versions in serves).lower())
    _block(settings, "activeProfiles", activeProfile="acp-sandbox")

    # Maven ignores HTTPS_PROXY, and without a proxy it could not reach an index by its address.
    proxies = SubElement(settings, "proxies")
    for scheme in ("https", "http"):
        _block(proxies, "proxy", id=scheme, protocol=scheme, host="127.0.0.1", port=str(PROXY_PORT))
    indent(settings)
    answer.home_files[".m2/settings.xml"] = tostring(settings, "unicode") + "\n"
    # Java takes the home folder from /etc/passwd, which a remote engine leaves as in the image.
    answer.home_files[".mavenrc"] = 'MAVEN_OPTS="-Duser.home=$HOME $MAVEN_OPTS"\n'
    return answer


def _mirrors(tools: HostTools, files: Sequence[str]) -> list[list[str]]:
    """The id, URL and `mirrorOf` of each. Maven names only those that an empty project uses."""
    return [
        [
            expand(mirror.findtext(tag, "").strip(), tools.environ)
            for tag in ("id", "url", "mirrorOf")
        ]
        for file in files
        for mirror in parse_xml(file).iterfind("mirrors/mirror")
        if mirror.findtext("blocked", "").strip() != "true"
    ]


def _block(parent: Element, tag: str, /, **children: str) -> Element:
    block = SubElement(parent, tag)
    for name, text in children.items():
        SubElement(block, name).text = text
    return block


async def _find_files(probe: Probe) -> bool:
    await probe.follow(f"{probe.index.url.rstrip('/')}/{_SAMPLE}", "junit")
    return True
