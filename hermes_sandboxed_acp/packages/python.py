"""Asks pip and uv for their indexes, and writes their settings for the container."""

import ast
import html
import json
import re
import sys
import tomllib
from collections.abc import Sequence
from urllib.parse import urljoin

from ..config.index_tokens import TokenSource
from ..policy.network.index_urls import endpoint_of, place_below, split_login
from .answer import Answer, logins_in
from .file_hosts import Probe
from .host_tools import HostTools, unanswered

_PIP_SETTINGS, _UV_SETTINGS = ".config/pip/pip.conf", ".config/uv/uv.toml"
_PIP_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"']+)""", re.IGNORECASE)


def ask_pip(tools: HostTools) -> Answer:
    pip, answer = tools.find("pip", "pip3"), Answer(tools)
    # A settings file can name a program for pip to run, so these are checked before it starts.
    tools.settings_files(tools.config_home / "pip/pip.conf", tools.home / ".pip/pip.conf")
    listed = re.findall(r"(?m)^\s*(/.*), exists: ", tools.run(pip, "config", "debug"))
    # pip lists its files with the one that wins last.
    files = tools.settings_files(tools.environ.get("PIP_CONFIG_FILE"), *reversed(listed))
    settings = dict(re.findall(r"(?m)^([\w.:-]+)=(.*)$", tools.run(pip, "config", "list")))

    def setting(key: str) -> list[str]:
        found = (settings.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return str(ast.literal_eval(next(filter(None, found), "''"))).split()

    main = setting("index-url") or [_default_of_pip(tools, pip)]
    sources = logins_in(tools, _PIP_VARIABLES, files)
    urls = _add(answer, [(url, sources) for url in (*main, *setting("extra-index-url"))])
    if urls:
        answer.home_files[_PIP_SETTINGS] = _pip_settings(urls)
        answer.stand_in_files["uv"] = {_UV_SETTINGS: _uv_settings(urls)}
        # Only `uv pip` follows. `uv lock` would write this index into a lock file that has another.
        answer.kindred_files[_UV_SETTINGS] = (
            f"[pip]\nindex-url = {json.dumps(urls[0])}\nextra-index-url = {json.dumps(urls[1:])}\n"
        )
    return answer


def _default_of_pip(tools: HostTools, pip: str) -> str:
    command = (pip, "install", "--help")
    if match := re.search(r"(?s)--index-url <url>.*?\(default:?\s+(\S+?)\)", tools.run(*command)):
        return match[1]
    raise unanswered(command, "it names no default")


def ask_uv(tools: HostTools) -> Answer:
    uv, answer = tools.find("uv"), Answer(tools)
    usual = (tools.config_home / "uv/uv.toml", "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml")
    files = tools.settings_files(tools.environ.get("UV_CONFIG_FILE"), *usual)
    # With nothing to resolve, uv prints only its indexes, the main one first.
    options = ("--emit-index-url", "--offline", "--no-cache", "--python", sys.executable)
    printed = tools.run(uv, "pip", "compile", "-", *options)
    names, logins = _names_in_uv(tools, files), logins_in(tools, _UV_VARIABLES, files)
    found = []
    for url in re.findall(r"(?m)^--(?:extra-)?index-url (\S+)", printed):
        name = re.sub(r"\W", "_", names.get(split_login(url)[0].rstrip("/"), "")).upper()
        by_name = [TokenSource("uv", f"$UV_INDEX_{name}_PASSWORD")] if name else []
        found.append((url, by_name + logins))
    if urls := _add(answer, found):
        answer.home_files[_UV_SETTINGS] = _uv_settings(urls)
        answer.kindred_files[_PIP_SETTINGS] = _pip_settings(urls)
    return answer


def _names_in_uv(tools: HostTools, files: Sequence[str]) -> dict[str, str]:
    """The name of each index that has one, by its URL. uv finds a password by that name."""
    named = []
    for path in files:
        with open(path, encoding="utf-8-sig") as file:
            entries = tomllib.loads(file.read()).get("index", [])
        named += [(entry["name"], entry["url"]) for entry in entries if "name" in entry]
    for variable in _UV_VARIABLES:
        named += re.findall(r"(?<!\S)([\w.-]+)=(\S+)", tools.environ.get(variable, ""))
    return {split_login(url)[0].rstrip("/"): name for name, url in named}


def _add(answer: Answer, found: Sequence[tuple[str, Sequence[TokenSource]]]) -> list[str]:
    """Returns the URLs of the indexes that can be granted."""
    added = [
        answer.add("an extra index" if number else "the main index", *each, _find_files, _places)
        for number, each in enumerate(found)
    ]
    return list(dict.fromkeys(index.url for index in added if index))


def _places(url: str) -> tuple[str, ...]:
    """A repository keeps its files beside its `simple` folder."""
    return (place_below(re.sub(r"(?<!/)/\+?simple/?$", "", url)),)


def _pip_settings(urls: Sequence[str]) -> str:
    # pip passes over an index on plain HTTP unless its host is called trusted.
    plain = [str(endpoint_of(url)).removesuffix(":80") for url in urls if url.startswith("http:")]
    settings = {"index-url": urls[:1], "extra-index-url": urls[1:], "trusted-host": plain}
    lines = (f"{key} = {' '.join(values)}\n" for key, values in settings.items() if values)
    return "[global]\n" + "".join(lines)


def _uv_settings(urls: Sequence[str]) -> str:
    extras = "".join(f"[[index]]\nurl = {json.dumps(url)}\n" for url in urls[1:])
    return f"{extras}[[index]]\nurl = {json.dumps(urls[0])}\ndefault = true\n"


async def _find_files(probe: Probe) -> bool:
    """Follows a link of pip's own page, or of the first package of an index that lacks it."""
    top, name = probe.index.url.rstrip("/") + "/", "pip"
    links = await _links(probe, f"{top}{name}/", name)
    if not links and (packages := await _links(probe, top, "")):
        name = packages[0].rstrip("/").rpartition("/")[2]
        links = await _links(probe, f"{top}{name}/", name)
    if links:
        await probe.follow(links[-1], name)
    return bool(links)


async def _links(probe: Probe, url: str, package: str) -> list[str]:
    page = await probe.read(url, package, "text/html")
    return [urljoin(page.url, html.unescape(link)) for link in _LINK.findall(page.text)]
