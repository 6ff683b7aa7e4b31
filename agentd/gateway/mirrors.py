"""The host's mirrors for conda, Go, cargo and Maven, and what sends a session's tools to them.

Only the settings that name a mirror are copied, since the same files hold credentials.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from agentd.gateway.host_config import Host, Mirrors, read, read_bytes, unreadable, web_urls
from agentd.protocol.settings_files import strings_in, toml_value

CONDARC = "/etc/conda/.condarc"
# Cargo takes no source from its environment. It looks in each folder above its own and its home.
CARGO_CONFIG = "/.cargo/config.toml"
MAVEN_SETTINGS = "/etc/maven/settings.xml"

_CONDA_LISTS = ("channels", "default_channels")
_CONDA_TABLES = ("custom_channels", "custom_multichannels", "mirrored_channels")
_CONDA_TOKEN = re.compile(r"^t/[^/]+/|(?<!/)/t/[^/]+")
_CONDA_NAME = re.compile(r"\w[\w./-]*")
_GO_PATTERNS = ("GOPRIVATE", "GONOPROXY", "GONOSUMDB")
_MAVEN_FIELDS = ("id", "mirrorOf", "url", "blocked")


def conda(host: Host) -> Mirrors:
    settings = _conda_settings(host)
    if not settings:
        return Mirrors()
    places = list(strings_in(settings))
    is_by_name = any(map(_CONDA_NAME.fullmatch, places)) and "channel_alias" not in settings
    question = ("micromamba", "config", "list", "--all", "channel_alias") if is_by_name else ()
    files = {CONDARC: yaml.safe_dump(settings)}
    return Mirrors(web_urls(" ".join(places)), files=files, question=question)


def _conda_settings(host: Host) -> dict[str, Any]:
    """A later source replaces a single value, and goes to the front of a list."""
    folders = (host.etc / "conda", host.config_home / "conda", host.home / ".conda")
    files = [folder / name for folder in folders for name in (".condarc", "condarc")]
    files += [host.home / ".condarc", host.home / ".mambarc", *host.named_by("CONDARC", "MAMBARC")]
    variables: dict[str, Any] = {"channel_alias": host.environment.get("CONDA_CHANNEL_ALIAS")}
    for key in _CONDA_LISTS:
        variables[key] = host.environment.get(f"CONDA_{key.upper()}", "").split(",")
    settings: dict[str, Any] = {}
    for source in (*map(_condarc, files), variables):
        for key in ("channel_alias", *_CONDA_LISTS, *_CONDA_TABLES):
            match _channels(source.get(key)):
                case str(alias) if key == "channel_alias":
                    settings[key] = alias
                case [*names] if names and key in _CONDA_LISTS:
                    settings[key] = list(dict.fromkeys(strings_in([names, settings.get(key)])))
                case {**table} if table and key in _CONDA_TABLES:
                    settings[key] = settings.get(key, {}) | table
    return settings


def _condarc(path: Path) -> dict[str, Any]:
    try:
        return _table(yaml.safe_load(text)) if (text := read(path)) else {}
    except (yaml.YAMLError, ValueError):
        raise unreadable(path, "it is not in the YAML format") from None


def _channels(value: object) -> object:
    """Without credentials, and without the folders of the host, which a session does not see."""
    if isinstance(value, list):
        return list(filter(None, map(_channels, value)))
    if isinstance(value, dict):
        pairs = ((_channels(name), _channels(each)) for name, each in value.items())
        return dict(filter(all, pairs))
    text = value.strip() if isinstance(value, str) else ""
    places = [text] if _CONDA_NAME.fullmatch(text) else web_urls(text)
    return _CONDA_TOKEN.sub("", places[0]) if places else None


def go(host: Host) -> Mirrors:
    [path] = host.named_by("GOENV") or [host.config_home / "go/env"]
    saved = dict(line.partition("=")[::2] for line in read(path).splitlines())

    def setting(name: str) -> str:
        return host.environment.get(name) or saved.get(name, "")

    # A separator says on which errors Go tries the next proxy, so each keeps the one after it.
    listed = re.findall(r"([^,|]+)([,|]?)", setting("GOPROXY"))
    proxies = [(kept, then) for proxy, then in listed if (kept := _go_proxy(proxy.strip()))]
    database, _, at = " ".join(setting("GOSUMDB").split()).partition(" ")
    environment = {name: setting(name) for name in _GO_PATTERNS} | {
        "GOPROXY": "".join(proxy + then for proxy, then in proxies).rstrip(",|"),
        "GOSUMDB": " ".join([database, *web_urls(at)]),
    }
    urls = web_urls(" ".join([*(proxy for proxy, _ in proxies), at]))
    return Mirrors(urls, {name: value for name, value in environment.items() if value})


def _go_proxy(proxy: str) -> str:
    if proxy in ("direct", "off"):
        return proxy
    return "".join(web_urls(proxy if "://" in proxy else f"https://{proxy}")[:1])


def cargo(host: Host) -> Mirrors:
    config = _cargo_config(host.path("CARGO_HOME", ".cargo"))
    sources = {name: _table(source) for name, source in _table(config.get("source")).items()}
    given = {
        name: _table(each).get("index") for name, each in _table(config.get("registries")).items()
    }
    for variable, value in host.environment.items():
        if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            spellings = {name.upper().replace("-", "_"): name for name in given}
            given[spellings.get(match[1], match[1].lower())] = value
    registries = _cargo_indexes(given)
    mirrors = _cargo_indexes({name: source.get("registry") for name, source in sources.items()})
    settings = [("registries", name, "index", url) for name, url in registries.items()]
    settings += [("source", name, "registry", url) for name, url in mirrors.items()]
    for name in sources:
        # Not where the replacements end in a folder of the host, such as vendored sources.
        last = name
        for _ in sources:
            last = str(sources.get(last, {}).get("replace-with", last))
        if (
            last != name
            and last in registries | mirrors
            and (name in mirrors or name == "crates-io")
        ):
            settings.append(("source", name, "replace-with", last))
    text = "".join(
        f"{table}.{toml_value(name)}.{key} = {toml_value(value)}\n"
        for table, name, key, value in settings
    )
    urls = [url.removeprefix("sparse+") for url in (*registries.values(), *mirrors.values())]
    return Mirrors(urls, files={CARGO_CONFIG: text} if text else {})


def _cargo_config(home: Path) -> dict[str, Any]:
    for path in (home / "config", home / "config.toml"):  # Cargo prefers the older name.
        try:
            if text := read(path):
                return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            raise unreadable(path, "it is not in the TOML format") from None
    return {}


def _cargo_indexes(given: Mapping[str, object]) -> dict[str, str]:
    indexes = {}
    for name, index in given.items():
        protocol = "sparse+" if str(index).startswith("sparse+") else ""
        if urls := web_urls(str(index).removeprefix(protocol)):
            indexes[name] = protocol + urls[0]
    return indexes


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def maven(host: Host) -> Mirrors:
    installed = [home / "conf/settings.xml" for home in host.named_by("MAVEN_HOME")]
    by_id: dict[str, dict[str, str]] = {}
    for path in (host.home / ".m2/settings.xml", *(installed or [host.etc / "maven/settings.xml"])):
        for mirror in _maven_mirrors(path):
            by_id.setdefault(mirror.get("id", ""), mirror)
    # A blocked mirror is how Maven refuses repositories, so it is copied and not allowed.
    urls = [mirror["url"] for mirror in by_id.values() if mirror.get("blocked") != "true"]
    if not urls:
        return Mirrors()
    settings = ElementTree.Element("settings")
    mirrors = ElementTree.SubElement(settings, "mirrors")
    for mirror in by_id.values():
        element = ElementTree.SubElement(mirrors, "mirror")
        for name, text in mirror.items():
            ElementTree.SubElement(element, name).text = text
    # A distribution's Maven reads this file. From 3.9 on, any other reads the variable.
    environment = {"MAVEN_ARGS": f"--global-settings {MAVEN_SETTINGS}"}
    return Mirrors(urls, environment, {MAVEN_SETTINGS: ElementTree.tostring(settings, "unicode")})


def _maven_mirrors(path: Path) -> Iterator[dict[str, str]]:
    try:
        settings = ElementTree.fromstring(read_bytes(path).strip() or b"<settings/>")
    except (ElementTree.ParseError, LookupError, ValueError):
        raise unreadable(path, "it is not in the XML format") from None
    for mirror in settings.iterfind("{*}mirrors/{*}mirror"):
        fields = {name: mirror.findtext(f"{{*}}{name}", "").strip() for name in _MAVEN_FIELDS}
        if urls := web_urls(fields["url"]):
            yield {name: text for name, text in fields.items() if text} | {"url": urls[0]}
