"""The proxy through which the gateway itself goes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_network

import structlog
from pydantic import TypeAdapter, ValidationError

from agentd.errors import Invalid
from agentd.gateway.messages import Configure
from agentd.protocol.hosts import Rule
from agentd.settings.schema import NetworkSettings
from agentd.settings.values import ProxyUrl

log = structlog.get_logger()


def inherited(environment: Mapping[str, str]) -> str | None:
    return environment.get("https_proxy") or environment.get("HTTPS_PROXY")


def choose(
    network: NetworkSettings, environment: Mapping[str, str]
) -> tuple[str | None, tuple[str, ...]]:
    """Its URL and the rules that bypass it: from the settings, or else as curl would find them."""
    url = inherited(environment)
    if network.upstream is not None or not url:
        return network.upstream or None, network.upstream_bypass
    try:
        url = TypeAdapter(ProxyUrl).validate_python(url if "://" in url else f"http://{url}")
    except ValidationError:
        log.warning("https_proxy is ignored, since it is not http://[USER:PASSWORD@]HOST:PORT")
        return None, ()
    no_proxy = environment.get("no_proxy") or environment.get("NO_PROXY", "")
    entries = no_proxy.replace(",", " ").split()
    return url, (*network.upstream_bypass, *(rule for entry in entries for rule in _rules(entry)))


def as_curl(url: str, environment: Mapping[str, str]) -> Configure:
    """The way to `url` by the daemon's environment alone, whatever `[network]` says."""
    names = (f"{url.partition(':')[0]}_proxy", "all_proxy")
    proxies = (environment.get(name) or environment.get(name.upper()) for name in names)
    chosen = {"https_proxy": next(filter(None, proxies), ""), "HTTPS_PROXY": ""}
    proxy, bypass = choose(NetworkSettings(), {**environment, **chosen})
    return Configure(upstream=proxy, upstream_bypass=bypass)


def _rules(entry: str) -> Iterator[str]:
    """In no_proxy a name covers the names beneath it too, and with no port it covers every port."""
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        entry = f"[{network}]" if network.version == 6 else str(network)
    host = entry.removeprefix("*.").removeprefix(".")
    host += "" if ":" in host.rpartition("]")[2] else ":*"
    for spelling in (host, f"*.{host}"):
        with suppress(Invalid):
            yield str(Rule.parse(spelling))
