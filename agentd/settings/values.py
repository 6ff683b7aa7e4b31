"""The kinds of value that a setting can have, each with how it is read and checked."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from agentd.errors import Invalid
from agentd.protocol import units
from agentd.protocol.hosts import Destination, Rule, parse_host
from agentd.protocol.text import check_name


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("the path must be absolute")
    return path.resolve()


def _size(value: object) -> object:
    return units.parse_size(value) if isinstance(value, str) else value


def _duration(value: object) -> object:
    return units.parse_duration(value) if isinstance(value, str) else value


def _read_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            parse(text)
        except Invalid as error:
            raise ValueError(error.cause) from None
        return text

    return AfterValidator(check)


def _url(pattern: str, example: str) -> AfterValidator:
    def parse(text: str) -> Destination:
        if match := re.fullmatch(pattern, text):
            return Destination.parse(match["host"], 80)
        raise ValueError(f"write a URL like {example}")  # not quoted: it may hold a password

    return _read_by(parse)


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Size = Annotated[int, BeforeValidator(_size), Field(gt=0)]
Duration = Annotated[float, BeforeValidator(_duration), Field(ge=0, allow_inf_nan=False)]
Uid = Annotated[int, Field(ge=1000, lt=2**31)]
Count = Annotated[int, Field(gt=0)]
Period = Annotated[Duration, Field(gt=0)]
Name = Annotated[str, _read_by(lambda name: check_name(name, "setting"))]
Host = Annotated[str, _read_by(parse_host)]
Hosts = Annotated[tuple[Annotated[str, _read_by(Rule.parse)], ...], Field(max_length=100)]
ProxyUrl = Annotated[
    str, _url(r"http://([^/@\s]+@)?(?P<host>[\w.:\[\]-]+)/?", "http://proxy.example.org:3128")
]
ProxyUrlOrNothing = Annotated[
    ProxyUrl, WrapValidator(lambda url, check: url if url == "" else check(url))
]
ConsoleUrl = Annotated[
    str,
    Field(max_length=255),
    _url(r"https?://(?P<host>[\w.:\[\]-]+)/?", "https://agentd.example.org"),
]
ProviderUrl = Annotated[
    str,
    Field(max_length=2048),
    _url(r"https?://(?P<host>[\w.:\[\]-]+)(/[A-Za-z0-9_./-]*)?", "https://example.org"),
]
