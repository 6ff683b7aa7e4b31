"""The table of model providers: the three that are built in, and those that the settings add."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agentd.settings.section import Section
from agentd.settings.values import Name, ProviderUrl

# With the limits on each one's fields, this keeps a session's keys within a message to the gateway.
MAX_PROVIDERS = 32

_BUILT_IN = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_Parameter = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]


class Provider(Section):
    api: Literal["anthropic", "openai", "gemini"]
    """The API that it speaks. A [built-in provider](providers.md) has this and `url` already."""
    url: ProviderUrl
    """Where calls are sent, with or without a final /v1 or /v1beta."""
    key_header: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9-]{0,63}$")] | None = None
    """The header for the key, if not the API's usual one. `authorization` sends a bearer token."""
    query: dict[_Parameter, _Parameter] = Field({}, max_length=8)
    """Parameters to add to each call, such as `api-version`."""
    needs_key: bool = True
    """If false, anybody can use it with `--provider`, and needs no key."""
    add_version: bool = True
    """If false, `url` has a version of its own, such as /v4, which takes the place of /v1."""

    @property
    def root(self) -> str:
        """Services publish their URL with the version, which each call brings along."""
        return re.sub(r"(?<!/)/v1(beta)?/?$", "", self.url) if self.add_version else self.url

    @model_validator(mode="before")
    @classmethod
    def _is_table(cls, value: object) -> object:
        if isinstance(value, str):
            raise ValueError(f"give api and url, since it is none of {', '.join(_BUILT_IN)}")
        return value


def _with_built_in(given: object) -> object:
    """A built-in provider takes a URL alone, or a table of what is to differ."""
    if not isinstance(given, dict):
        return given
    table = dict.fromkeys(_BUILT_IN) | given
    for name, url in _BUILT_IN.items():
        entry = given.get(name, {})
        entry = {"url": entry} if isinstance(entry, str) else entry
        table[name] = {"api": name, "url": url} | entry if isinstance(entry, dict) else entry
    return table


def _with_own_apis(table: dict[str, Provider]) -> dict[str, Provider]:
    for name in _BUILT_IN:
        if table[name].api != name:
            raise ValueError(f"{name} speaks its own API; give that provider another name")
    return table


Providers = Annotated[
    dict[Name, Provider],
    Field(max_length=MAX_PROVIDERS),
    BeforeValidator(_with_built_in),
    AfterValidator(_with_own_apis),
]
"""By name. The built-in ones come first, and the others in the order of the file."""
