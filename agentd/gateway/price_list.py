"""The data that comes with genai-prices: providers, their models' prices, and their usage fields.

It is loaded at the first model call, so a gateway that brokers none is spared the time and memory.
"""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.abc import InspectLoader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import CodeType
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from genai_prices.types import Provider

_PACKAGE = "genai_prices"
_DATA = f"{_PACKAGE}.data"
# All else that a calculation uses. They are small.
_MODULES = ("types", "data_snapshot", "data_units", "decompose", "validation")


def prepare() -> None:
    """Read what `providers` needs, in a process that is about to lose its access to files."""
    # The package's own __init__ is not run: it imports an HTTP client, to download newer prices.
    sys.modules[_PACKAGE] = module_from_spec(_spec(_PACKAGE))
    for name in _MODULES:
        import_module(f"{_PACKAGE}.{name}")
    _code()


@cache
def providers() -> Mapping[str, "Provider"]:
    """By their ids."""
    spec, code = _code()
    data = module_from_spec(spec)
    exec(code, vars(data))
    return {provider.id: provider for provider in data.providers}


@cache
def _code() -> tuple[ModuleSpec, CodeType]:
    spec = _spec(_DATA)
    return spec, cast(CodeType, cast(InspectLoader, spec.loader).get_code(_DATA))


def _spec(name: str) -> ModuleSpec:
    if spec := find_spec(name):
        return spec
    raise ModuleNotFoundError(name)
