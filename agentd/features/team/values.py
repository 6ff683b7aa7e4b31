"""The kinds of value in the team's file. Each has one normal form, so that two can be compared."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    StrictFloat,
    StrictInt,
    StrictStr,
)

from agentd.errors import AgentdError
from agentd.projects import guards
from agentd.projects.settings import checked_prompt
from agentd.protocol import units
from agentd.protocol.budgets import parse_dollars, parse_tokens
from agentd.protocol.hosts import Rule

T = TypeVar("T")


def _normal(normalise: Callable[[str], str]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            return normalise(text)
        except AgentdError as error:
            raise ValueError(f"{error.cause}; {error.remedy}") from None

    return AfterValidator(check)


def _or_text(parse: Callable[[str], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


def _in_order(items: frozenset[Any]) -> list[Any]:
    return sorted(items)


def _whole_if_possible(number: float) -> float:
    return number if number % 1 else int(number)


def _as_duration(seconds: float) -> Any:
    return seconds if seconds % 1 else units.as_duration(seconds)


Text = Annotated[StrictStr, AfterValidator(_without_nul)]
Set = Annotated[frozenset[T], PlainSerializer(_in_order)]
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]
_Amount = Annotated[StrictFloat, Field(ge=0, lt=2**63, allow_inf_nan=False)]
Number = Annotated[_Amount, PlainSerializer(_whole_if_possible, return_type=Any)]
Dollars = Annotated[Number, _or_text(parse_dollars)]
Tokens = Annotated[Count, _or_text(parse_tokens)]
Size = Annotated[Count, _or_text(units.parse_size), PlainSerializer(units.as_size)]
Duration = Annotated[_Amount, _or_text(units.parse_duration), PlainSerializer(_as_duration)]
Port = Annotated[StrictInt, Field(ge=1, le=65535)]
Host = Annotated[Text, _normal(lambda host: str(Rule.parse(host)))]
InnerPath = Annotated[Text, _normal(lambda path: guards.checked([path])[0])]
Prompt = Annotated[StrictStr, _normal(checked_prompt)]
