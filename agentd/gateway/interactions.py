"""Gemini's interactions and decisions count what `generateContent` does, under other names."""

from agentd.gateway.skimmer import Fields, count_at, objects_at, string_at

_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_BY_MODALITY = {
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}


def as_usage_metadata(usage: Fields) -> Fields:
    """By the older names, which are the ones that genai-prices reads in full."""
    totals = {older: count_at(usage, name) for name, older in _TOTALS.items() if name in usage}
    details = {
        older: [
            {
                "modality": string_at(part, "modality").upper(),
                "tokenCount": count_at(part, "tokens"),
            }
            for part in parts
        ]
        for name, older in _BY_MODALITY.items()
        if (parts := objects_at(usage, name))
    }
    return totals | details


def searches_in(usage: Fields) -> int:
    tools = objects_at(usage, "grounding_tool_count")
    return next((count_at(one, "count") for one in tools if one.get("type") == "google_search"), 0)
