"""What a call costs: by the settings if they price its model, and else by genai-prices."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from agentd.gateway import price_list
from agentd.gateway.charges import Charge, Tokens
from agentd.gateway.messages import Key, Price
from agentd.gateway.metering import Reading, Use
from agentd.gateway.model_request import ModelRequest

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Models that only their makers run, so that an unknown service can only be passing the call on.
# One with open weights may be on the team's own hardware, and has no price of its own.
_MAKERS = {
    "anthropic": r"claude-",
    "openai": r"gpt-(?!oss)|o[0-9]|chatgpt-|codex-|text-embedding-(3|ada)",
    "google": r"gemini-",
}


@dataclass(frozen=True)
class Prices:
    """Those that apply to one key."""

    key: Key
    settings: Mapping[str, Price]

    def knows(self, model: str) -> bool:
        return bool(self._set_price(model) or _listed(self.key.url, model))

    def charges(self, reading: Reading, request: ModelRequest) -> list[Charge]:
        """One for each model that worked on the call."""
        by_model = defaultdict(list)
        for use in reading.uses:
            by_model[use.model].append(use)
        charges = []
        for model, uses in by_model.items():
            is_other = len(by_model) > 1 and self.knows(model)
            names = [model] if is_other else [model, self._asked_for(model, request)]
            costs = [self._cost(use, names, reading.context) for use in uses]
            cost = None if None in costs else sum(filter(None, costs), 0.0)
            tokens = Tokens(*map(sum, zip(*(astuple(use.tokens) for use in uses), strict=True)))
            charges.append(Charge(model, tokens, cost, reading.is_estimate))
        return charges

    def of_output(self, model: str, tokens: int) -> float:
        """Nothing, if the price is unknown."""
        return self._cost(Use(model, {"output_tokens": tokens}), [model], {}) or 0

    def _asked_for(self, model: str, request: ModelRequest) -> str:
        """The request's name for a model that answers under another, such as one with a date."""
        names = request.model, *request.other_models
        if alike := [name for name in names if _stem(model).startswith(_stem(name))]:
            return max(alike, key=lambda name: len(_stem(name)))
        return model if request.other_models and self.knows(model) else request.model

    def _cost(self, use: Use, names: list[str], context: dict[str, str]) -> float | None:
        for name in names:
            if price := self._set_price(name):
                return _cost_at(price, use.tokens)
        for name in names:
            if listed := _listed(self.key.url, name):
                return _listed_cost(*listed, use, context)
        return None

    def _set_price(self, model: str) -> Price | None:
        return self.settings.get(f"{self.key.provider}/{model}") or self.settings.get(model)


def _stem(model: str) -> str:
    """Without what routers add: the maker in front, and a variant such as `:nitro` behind."""
    return model.rpartition("/")[2].partition(":")[0]


def _cost_at(price: Price, tokens: Tokens) -> float:
    fresh = tokens.input - tokens.cache_write
    cache = tokens.cached * price.cached + tokens.cache_write * price.cache_write
    return (fresh * price.input + cache + tokens.output * price.output) / 1_000_000


def _listed_cost(
    provider: "Provider", model: "ModelInfo", use: Use, context: dict[str, str]
) -> float:
    def cost_of(units: Mapping[str, int]) -> float:
        return float(model.calc_price(units, provider, price_context=context).total_price)

    try:
        return cost_of(use.units)
    except ValueError:  # The details contradict the totals, or are too few to tell prices apart.
        tokens = use.tokens
        totals = {"input_tokens": tokens.input + tokens.cached, "output_tokens": tokens.output}
        return cost_of(totals | {"cache_read_tokens": tokens.cached})


@lru_cache(maxsize=256)
def _listed(url: str, name: str) -> tuple["Provider", "ModelInfo"] | None:
    providers = price_list.providers()
    seller = next((one for one in providers.values() if re.match(one.api_pattern, url)), None)
    if seller is None:
        name = name.rpartition("/")[2]  # Routers put the maker in front.
        makers = (maker for maker, models in _MAKERS.items() if re.match(models, name))
        seller = providers.get(next(makers, ""))
    model = seller.find_model(name, all_providers=[*providers.values()]) if seller else None
    if seller is None or model is None:
        return None
    # The list has models with no prices, and does not say which of them are free.
    has_prices = any(
        rate is not None for rate in vars(model.get_prices(datetime.now(UTC))).values()
    )
    return (seller, model) if has_prices or name.endswith(":free") else None
