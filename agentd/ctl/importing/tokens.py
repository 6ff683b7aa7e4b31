"""Telling private keys and tokens from the rest of a set-up."""

import re
from collections.abc import Sequence

MAY_HOLD_ONE = "it may hold a token; `home import --tokens` brings it"

# With a body, as a hook that looks for keys holds the first line too.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr]|[\w-]+: [^\n\\]*)++[A-Za-z0-9+/]{40}"
    rb"|PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1[A-Z0-9]{58}"
)
_KEY_FILE = re.compile(r"/\.(?:ssh|gnupg)/|\.(?:p12|pfx|jks|keystore|der|key)$")
_TOKEN_FILE = re.compile(
    r"(?:^|/)(?:\.env(?!\.(?:example|sample|template))(?:\.[^/]*)?|[^/]*\.env|\.envrc"
    r"|\.(?:netrc|npmrc|pypirc|pgpass|my\.cnf|s3cfg|\w+_history)"
    r"|(?:\.|\.[\w.-]*[._-])?(?:secrets?|credentials|tokens?)(?:\.(?:sh|json|txt|toml|ya?ml))?"
    r"|[^/]*(?:api.?key|oauth.\w+|token|secret|credentials|password)\.(?:json|txt)"
    r"|\.(?:aws|azure|docker|kube|password-store|secrets?|config/(?:gh|gcloud|rclone))/.*"
    r"|\.local/share/keyrings/.*)$"
)
# Sure enough to cost a whole file. A manual's placeholder has no mix of cases and digits.
_ISSUED = re.compile(
    rb"[\s\"'`=:/(](?:AKIA(?!\w{9}EXAMPLE)[A-Z2-7]{16}\b"
    rb"|(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|hf_|AIza|ya29\.|Bearer )"
    rb"([\w-]{24,200}))"
)
_SECRET = r"(?:token|key|secret|passw(?:or)?d|pass|pwd|auth|authorization|cookie|credentials?|_pat)"
_SECRET_NAME = re.compile(rf"(?<!^env_){_SECRET}$", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"://[^/\s:@]*:[^/\s@$]+@|\b(?:bearer|basic) +[\w.+/-]{{8}}|{_SECRET}=[\w.+-]{{4}}"
    rf"|(?:^|\s)--[\w-]*{_SECRET} +\w|\bx-[\w-]*{_SECRET}: *\w"
    r"|\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{16}",
    re.IGNORECASE,
)
_ASSIGNED = re.compile(rf"""{_SECRET}["']?[ \t]*[:=][ \t]*["']?[^\s"'$\[{{]{{4}}""", re.IGNORECASE)
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24}")
_REFERENCE = re.compile(
    r"(?:Bearer )?(?:\$\w+|\$\{\w+\}|\{(?:env|file):[^}]+\})|\d{0,7}|true|false"
)
_SERVERS = {"mcpServers", "mcp_servers", "mcp"}


def is_private_key(content: bytes, *names: str) -> bool:
    return any(map(_KEY_FILE.search, names)) or bool(_PRIVATE_KEY.search(content))


def is_token_file(path: str) -> bool:
    return bool(_TOKEN_FILE.search(path))


def holds_issued(content: bytes) -> bool:
    """Whether it has a token in a form that a well-known service issues."""
    return any(
        not body or all(re.search(kind, body) for kind in (b"[a-z]", b"[A-Z]", b"[0-9]"))
        for body in _ISSUED.findall(b" " + content)
    )


def in_text(text: str) -> bool:
    return bool(_IN_TEXT.search(text)) or holds_issued(text.encode(errors="replace"))


def in_data(text: str) -> bool:
    """Of a file in an unknown format, which may be a script's own settings."""
    return in_text(text) or bool(_ASSIGNED.search(text))


def is_token(keys: Sequence[str], value: str) -> bool:
    """Whether a value in a settings file may be one. A variable's name, as in `${KEY}`, is not."""
    if _REFERENCE.fullmatch(value):
        return False
    if _SECRET_NAME.search(keys[-1]) or {"headers", "http_headers"} & set(keys[:-1]):
        return "env_http_headers" not in keys
    looks_random = not value.startswith(("/", "~")) and _RANDOM.search(value.partition("@sha")[0])
    return in_text(value) or bool(looks_random and {*_SERVERS, "env"} & set(keys))


def server_of(keys: Sequence[str]) -> tuple[str, ...] | None:
    """The keys of the MCP server that these keys lie in."""
    return next((tuple(keys[: n + 2]) for n, key in enumerate(keys[:-1]) if key in _SERVERS), None)
