"""The three families of model API: how each takes its key, and what a session may call with it.

A key opens more than the model: files, batches, fine-tuning, billing. A session gets only the
calls that an agent needs, and whose cost the reply reports.
"""

import re
from dataclasses import dataclass
from enum import StrEnum


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    GEMINI = "gemini"


@dataclass(frozen=True)
class Operation:
    """What a call's method and path say about it."""

    is_metered: bool
    model: str = ""
    response: str = ""
    """The id of the stored response that it is about."""
    is_stored: bool = False
    """It makes such a response."""
    is_chat: bool = False
    """If its reply is a stream, that has the usage only if the request asks for it."""
    is_stream: bool = False
    is_embedding: bool = False
    is_interaction: bool = False
    """Its body could name one of Google's managed agents in place of a model."""


@dataclass(frozen=True)
class Dialect:
    key_header: str
    metered: str
    free: str
    """Both are patterns for a call. Their groups are named after the fields of `Operation`."""

    def operation_of(self, method: str, path: str) -> Operation | None:
        """None for a call that sessions may not make."""
        call = f"{method} {path}"
        match = re.fullmatch(self.metered, call) or re.fullmatch(self.free, call)
        if match is None:
            return None
        found = match.groupdict(default="")
        return Operation(
            is_metered=match.re.pattern == self.metered,
            model=found.pop("model", ""),
            response=found.pop("response", ""),
            **{flag: bool(text) for flag, text in found.items()},
        )


# No leading dot, and no percent sign but in an escaped slash or colon: nothing that the provider
# could read as a path outside /models/.
_NAME = r"[A-Za-z0-9][A-Za-z0-9._@-]*"
_MODELS = rf"GET /v1/models(/{_NAME}((/|%2[Ff]|(:|%3[Aa]){{1,2}}){_NAME})*)?"
_GEMINI = r"/v1(alpha|beta)?"
_GEMINI_MODEL = rf"{_GEMINI}/(models|tunedModels)/(?P<model>{_NAME}(/{_NAME})*)"


def _about_one_of(collection: str) -> str:
    """Fetching, deleting or cancelling a stored response."""
    response = r"(?P<response>[A-Za-z0-9][\w=-]*)"
    return rf"(GET|DELETE|POST(?=.*/cancel$)) {collection}/{response}(/cancel|/input_items)?"


DIALECTS = {
    Api.ANTHROPIC: Dialect(
        key_header="x-api-key",
        metered=r"POST /v1/messages",
        free=rf"POST /v1/messages/count_tokens|{_MODELS}",
    ),
    Api.OPENAI: Dialect(
        key_header="authorization",
        metered=r"POST /v1/((?P<is_chat>(chat/)?completions)|(?P<is_stored>responses)"
        r"|responses/compact|decisions|(?P<is_embedding>embeddings))",
        free=rf"POST /v1/(responses/input_tokens|moderations)|{_MODELS}"
        rf"|{_about_one_of('/v1/responses')}",
    ),
    Api.GEMINI: Dialect(
        key_header="x-goog-api-key",
        metered=rf"POST {_GEMINI_MODEL}:(generateContent|(?P<is_stream>streamGenerateContent)"
        r"|(?P<is_embedding>embedContent|batchEmbedContents))"
        rf"|POST {_GEMINI}/(decisions|(?P<is_stored>(?P<is_interaction>interactions)))",
        free=rf"POST {_GEMINI_MODEL}:countTokens|GET {_GEMINI}/models(/{_NAME})?"
        rf"|{_about_one_of(f'{_GEMINI}/interactions')}",
    ),
}

# Others are dropped: some servers take another key, another method, or the fields to leave out
# of the reply (its usage, say) from the query.
QUERY_PARAMETERS = frozenset(
    {"after_id", "alt", "before_id", "beta", "client_version", "limit", "pageSize", "pageToken"}
    | {"after", "include", "include[]", "include_obfuscation", "order", "starting_after", "stream"}
    | {"include_input", "last_event_id", "lifecycle", "lifecycle[]"}
)
