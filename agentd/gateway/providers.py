"""The three families of model API: how each takes its key, and what a session may call with it.

A key opens more than the model: files, batches, fine-tuning, billing. A session gets only the
calls that an agent needs, and whose cost the reply reports.
"""

import re
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"
    GEMINI = "gemini"


class Cost(Enum):
    METERED = auto()
    FREE = auto()


@dataclass(frozen=True)
class Dialect:
    key_header: str
    metered: str
    free: str

    def cost_of(self, method: str, path: str) -> Cost | None:
        """None for a call that sessions may not make."""
        call = f"{method} {path}"
        if re.fullmatch(self.metered, call):
            return Cost.METERED
        return Cost.FREE if re.fullmatch(self.free, call) else None


# No slash, percent sign or leading dot: nothing that the provider could read as another path.
_MODEL = r"[A-Za-z0-9][A-Za-z0-9._-]*"

DIALECTS = {
    Api.ANTHROPIC: Dialect(
        key_header="x-api-key",
        metered=r"POST /v1/messages",
        free=rf"POST /v1/messages/count_tokens|GET /v1/models(/{_MODEL})?",
    ),
    Api.OPENAI: Dialect(
        key_header="authorization",
        metered=r"POST /v1/(chat/completions|responses|responses/compact|embeddings)",
        free=rf"GET /v1/models(/{_MODEL})?",
    ),
    Api.GEMINI: Dialect(
        key_header="x-goog-api-key",
        metered=rf"POST /v1(beta)?/models/{_MODEL}:(generate|streamGenerate|embed)Content",
        free=rf"POST /v1(beta)?/models/{_MODEL}:countTokens|GET /v1(beta)?/models(/{_MODEL})?",
    ),
}

# Others are dropped: some servers take another key, another method, or the fields to leave out
# of the reply (its usage, say) from the query.
QUERY_PARAMETERS = frozenset(
    {"after_id", "alt", "before_id", "beta", "client_version", "limit", "pageSize", "pageToken"}
)
