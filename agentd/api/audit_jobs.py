"""What the record of a request about jobs names. The request has not been validated yet."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from agentd.protocol.jobs import MAX_JOBS

_USER_INFO = re.compile(r"(?<=://)[^/]*@")


def batch_in(body: dict[str, Any]) -> dict[str, Any]:
    """The `SubmitJobs` that a request is, or that a schedule holds. Empty if there is none."""
    batch = _object(body, "jobs") or body
    return batch if _object(batch, "job") else {}


def options_in(batch: dict[str, Any]) -> dict[str, Any]:
    return _object(_object(batch, "job"), "session")


def work_of(
    batch: dict[str, Any], redacted: Callable[[Sequence[str]], list[str]]
) -> dict[str, Any]:
    """What it runs, and on which repositories. A URL with a password is refused, but only later."""
    job, options = _object(batch, "job"), options_in(batch)
    texts = {name: job.get(name) for name in ("push", "check", "text")}
    lists = {
        "argv": texts_in(options, "argv"),
        "repos": [_USER_INFO.sub("", url) for url in texts_in(batch, "repos")[:MAX_JOBS]],
    }
    found: dict[str, Any] = {"agent": options["agent"]} if "agent" in options else {}
    found |= {name: redacted([text])[0] for name, text in texts.items() if isinstance(text, str)}
    return found | {name: redacted(words) for name, words in lists.items() if words}


def texts_in(body: dict[str, Any], name: str) -> list[str]:
    given = body.get(name)
    return [each for each in given if isinstance(each, str)] if isinstance(given, list) else []


def _object(body: dict[str, Any], name: str) -> dict[str, Any]:
    return given if isinstance(given := body.get(name), dict) else {}
