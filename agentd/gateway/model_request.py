"""What the body of a model call asks for, as far as that bears on its cost."""

from dataclasses import dataclass, field
from typing import Self

from agentd.gateway.skimmer import Fields, count_at, object_at, objects_at, string_at

MAX_OTHER_MODELS = 16


@dataclass(frozen=True)
class ModelRequest:
    model: str = ""
    other_models: tuple[str, ...] = ()
    """Its fallbacks, as Anthropic or OpenRouter take them, and its advisor."""
    size: int = 0
    max_output: int = 0
    is_background: bool = False
    names_agent: bool = False
    """It names an agent or an environment that Google keeps for the key's owner."""
    price_context: dict[str, str] = field(default_factory=dict)
    lacks_usage: bool = False
    """It is for a chat stream, and does not ask for the usage. So we do."""

    @classmethod
    def read(cls, fields: Fields, size: int, *, model: str, lacks_usage: bool) -> Self:
        """`model` is the one in the path, if there is one."""
        others = objects_at(fields, "fallbacks") + objects_at(fields, "tools")
        if isinstance(routed := fields.get("models"), list):
            others = [{"model": name} for name in routed] + others
        names = dict.fromkeys(string_at(other, "model") for other in others)
        return cls(
            model=model or string_at(fields, "model"),
            other_models=tuple(filter(None, names))[:MAX_OTHER_MODELS],
            size=size,
            max_output=count_at(
                object_at(fields, "generation_config") or fields, "max_output_tokens"
            ),
            is_background=fields.get("background") is True,
            names_agent="agent" in fields or "environment" in fields,
            price_context=price_context_of(fields),
            lacks_usage=lacks_usage,
        )


def price_context_of(fields: Fields) -> dict[str, str]:
    """What chooses among a model's prices, by the names of genai-prices."""
    tier = string_at(fields, "service_tier") or string_at(fields, "serviceTier")
    context = {"service_tier": tier.lower(), "speed": string_at(fields, "speed")}
    return {name: value for name, value in context.items() if value}
