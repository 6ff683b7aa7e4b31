"""Count what one model call has used, from the reply as it streams past."""

import math
from dataclasses import dataclass

from agentd.gateway import interactions, price_list
from agentd.gateway.charges import Tokens
from agentd.gateway.event_stream import EventStream
from agentd.gateway.model_request import ModelRequest, price_context_of
from agentd.gateway.providers import Api, Operation
from agentd.gateway.skimmer import (
    Document,
    Fields,
    Skimmer,
    count_at,
    object_at,
    objects_at,
    string_at,
)

BYTES_PER_TOKEN = 4
# The longest prompt and the longest reply of any model.
MAX_INPUT_TOKENS = 2**20
MAX_OUTPUT_TOKENS = 128_000
MAX_ITERATIONS = 100
MAX_USAGE_FIELDS = 100

_UNFINISHED = ("queued", "in_progress")
# Their usage is only what has been used so far.
_EARLY_EVENTS = ("message_start", "step.stop")
_TURNS = ("message", "fallback_message")
_TOOL_UNITS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}

Units = dict[str, int]
"""By the names of genai-prices, where `input_tokens` includes those that were cached."""


@dataclass(frozen=True)
class Use:
    """One run of one model. A call has several if it compacts, falls back or asks an advisor."""

    model: str
    units: Units

    @property
    def tokens(self) -> Tokens:
        def count(unit: str) -> int:
            return self.units.get(f"{unit}_tokens", 0)

        cached, output = count("cache_read"), count("output")
        fresh = max(count("input") - cached, 0)
        written, reasoning = count("cache_write"), count("output_reasoning")
        return Tokens(fresh, cached, output, min(written, fresh), min(reasoning, output))


@dataclass(frozen=True)
class Reading:
    uses: list[Use]
    """None at all for a call that failed before the model wrote anything."""
    is_estimate: bool
    context: dict[str, str]
    """What chooses among a model's prices: the service tier, the speed."""


class Meter:
    """Reads server-sent events, or JSON.

    Where the provider's final count never comes, the call is estimated by its size. Otherwise a
    session could spend for nothing, by hanging up just before the last event.
    """

    def __init__(
        self, api: Api, operation: Operation, request: ModelRequest, content_type: bytes
    ) -> None:
        self.response_id = ""
        """The name under which the provider keeps the response, if it does."""
        self._api = api
        self._request = request
        self._writes = not operation.is_embedding
        self._is_stored = operation.is_stored or bool(operation.response)
        is_stream = content_type.lower().startswith(b"text/event-stream")
        self._events = EventStream(self._take) if is_stream else None
        self._is_one_document = not is_stream and not operation.is_stream
        self._skimmer = Skimmer()
        self._model = ""
        self._status = ""
        self._usage: Fields = {}
        self._tools: Units = {}
        self._context: dict[str, str] = {}
        self._text = 0
        self._is_counted = False  # The usage covers all the text so far.
        self._has_stopped = False  # The model has said that it is done.
        self._is_whole = False
        self._has_failed = False
        self._is_background = False

    def feed(self, data: bytes) -> bytes:
        """What to pass on to the client."""
        if self._events:
            passed = self._events.feed(data)
            return passed if self._request.lacks_usage else data
        for document in self._skimmer.feed(data):
            self._take(document)
        return data

    def end(self, *, is_whole: bool) -> bytes:
        """What is still to be passed on."""
        self._is_whole |= is_whole
        rest = self._events.close() if self._events else b""
        return rest if self._request.lacks_usage else b""

    @property
    def output_so_far(self) -> int:
        """An estimate, in tokens. Of a stream it leaves out an event that is still arriving."""
        return math.ceil((self._text + self._skimmer.text) / BYTES_PER_TOKEN)

    @property
    def _is_final(self) -> bool:
        return self._is_counted and (self._has_stopped or self._is_whole)

    @property
    def is_ending(self) -> bool:
        """The model has done its work, and the count is still to come."""
        return not self._is_final and (self._has_stopped or self._is_one_document)

    @property
    def has_ended(self) -> bool:
        """Whether the reply shows that a response which the provider keeps will use no more."""
        return self._is_final or self._status not in ("", *_UNFINISHED)

    @property
    def goes_on(self) -> bool:
        """Whether the provider is still at work on the call, whoever listens."""
        is_background = self._is_background or self._request.is_background
        return is_background and not self.has_ended

    def continues(self, first: "Meter") -> None:
        """This reply is about the response that `first` saw begin."""
        self._request = first._request
        self._text = max(self._text, first._text)

    def reading(self) -> Reading:
        """Call `end` first."""
        model = self._model or self._request.model
        uses = _uses(self._api, model, self._usage, self._tools)
        wrote = any(use.tokens.output for use in uses)
        if self._is_final and (wrote or (not self.output_so_far and not self._has_failed)):
            return Reading(uses, False, self._context)
        is_running = self.goes_on and self.response_id
        if self._has_failed and not self.output_so_far and not is_running:
            return Reading([], False, self._context)
        *earlier, last = uses
        sent = min(self._request.size // BYTES_PER_TOKEN, MAX_INPUT_TOKENS)
        estimate = {
            "input_tokens": last.units.get("input_tokens") or sent,
            "output_tokens": max(last.tokens.output, self._estimated_output()),
        }
        # A stream that is cut short has not yet named the tier that served it.
        context = self._request.price_context | self._context
        return Reading([*earlier, Use(last.model, last.units | estimate)], True, context)

    def _estimated_output(self) -> int:
        if self.goes_on:
            return min(self._request.max_output or MAX_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS)
        return max(self.output_so_far, 1) if self._writes else 0

    def _take(self, document: Document) -> bool:
        """False for the chunk that has only the usage."""
        event = document.fields
        kind = string_at(event, "type") or string_at(event, "event_type")
        bodies = (object_at(event, name) for name in ("message", "response", "interaction"))
        body = next(filter(None, bodies), event)
        # A stored response's deltas are repeated in other events.
        is_repeated = kind.startswith(("response.", "interaction.")) and not kind.endswith(".delta")
        if document.text and not is_repeated:
            self._text += document.text
            self._is_counted = self._has_stopped = False
        self._model = string_at(body, "model") or string_at(body, "modelVersion") or self._model
        self._has_failed |= kind in ("error", "response.failed") or bool(body.get("error"))
        if self._is_stored and body.keys() & {"id", "status", "background"}:
            self._take_response(body)
        choices = objects_at(event, "choices") + objects_at(event, "candidates")
        for choice in choices:
            self._take_choice(choice)
        usage = object_at(body, "usage") or object_at(body, "usageMetadata")
        if self._api is Api.GEMINI and (renamed := interactions.as_usage_metadata(usage)):
            self._take_searches(interactions.searches_in(usage))
            usage = renamed
        if _merge(self._usage, usage):
            self._context |= price_context_of(body) | price_context_of(usage)
            self._is_counted = kind not in _EARLY_EVENTS and self._status not in _UNFINISHED
            # `streamGenerateContent` counts as it goes, and so do some servers in a chat.
            is_running_total = bool(choices) or (self._api is Api.GEMINI and not self._is_stored)
            is_running_total &= not self._is_one_document
            self._has_stopped |= self._is_counted and not is_running_total
        return not (usage and event.get("choices") in ([], None))

    def _take_response(self, response: Fields) -> None:
        self.response_id = string_at(response, "id") or self.response_id
        self._status = string_at(response, "status")
        self._has_failed |= self._status == "failed"
        self._is_background |= response.get("background") is True
        kinds = [string_at(item, "type") for item in objects_at(response, "output")]
        self._tools |= {unit: kinds.count(k) for k, unit in _TOOL_UNITS.items() if k in kinds}

    def _take_choice(self, choice: Fields) -> None:
        self._has_stopped |= bool(choice.get("finish_reason") or choice.get("finishReason"))
        queries = object_at(choice, "groundingMetadata").get("webSearchQueries")
        self._take_searches(len(queries) if isinstance(queries, list) else 0)

    def _take_searches(self, count: int) -> None:
        if count:
            # Before Gemini 3 a grounded prompt has one price, however often it searches.
            self._tools["web_searches"] = 1 if "gemini-2" in self._model else count


def _merge(known: Fields, usage: Fields, depth: int = 2) -> bool:
    """Every provider repeats running totals, never increments. False if it has counted nothing."""
    has_counts = False
    for name, value in usage.items():
        if name not in known and len(known) >= MAX_USAGE_FIELDS:
            continue
        if isinstance(value, dict) and depth > 1:
            known[name] = object_at(known, name)
            _merge(known[name], value, depth - 1)
        elif isinstance(value, list) and (name == "iterations" or name.endswith("TokensDetails")):
            known[name] = value[:MAX_ITERATIONS]
        elif count := count_at(usage, name):
            known[name] = max(count, count_at(known, name))
            has_counts = True
    return has_counts


def _uses(api: Api, model: str, usage: Fields, tools: Units) -> list[Use]:
    """Anthropic's totals leave out compactions, advisors, and attempts by other models."""
    total = _units(api, usage) | tools
    iterations = objects_at(usage, "iterations")
    uses = [Use(string_at(one, "model") or model, _units(api, one)) for one in iterations]
    turns = [use for use, one in zip(uses, iterations, strict=True) if one.get("type") in _TURNS]
    if not turns:
        return [*uses, Use(model, total)]
    # Only the totals have these.
    for unit in total.keys() & {"web_searches", "output_reasoning_tokens"}:
        turns[-1].units[unit] = total[unit]
    return uses


def _units(api: Api, usage: Fields) -> Units:
    match api:
        case Api.ANTHROPIC:
            provider, flavor, required = "anthropic", "default", ("input_tokens", "output_tokens")
        case Api.OPENAI if "prompt_tokens" in usage or "completion_tokens" in usage:
            provider, flavor, required = "openai", "chat", ("prompt_tokens", "completion_tokens")
        case Api.OPENAI:
            provider, flavor, required = "openai", "responses", ("input_tokens", "output_tokens")
        case Api.GEMINI:
            provider, flavor = "google", "default"
            required = ("promptTokenCount", "candidatesTokenCount")
    counts: Fields = dict.fromkeys(required, 0)
    _merge(counts, usage)
    for name in counts.keys() - required:
        if isinstance(counts[name], list):  # Gemini's tokens by modality.
            counts[name] = [
                {
                    "modality": string_at(part, "modality"),
                    "tokenCount": count_at(part, "tokenCount"),
                }
                for part in objects_at(counts, name)
            ]
    counts |= {name: count_at(counts, name) for name in required}
    reply = {"usage": counts, "usageMetadata": counts}
    _, extracted = price_list.providers()[provider].extract_usage(reply, api_flavor=flavor)
    units: Units = dict(vars(extracted))
    # Some services that speak OpenAI's API have the reasoning in the total only.
    unexplained = count_at(usage, "total_tokens") - units["input_tokens"]
    if api is Api.OPENAI and units["output_tokens"]:
        units["output_tokens"] = max(units["output_tokens"], unexplained)
    return units
