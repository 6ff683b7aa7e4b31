"""What a code host's token may be used for. Pure functions, for the supervisor and the gateway."""

import json
import re
from fnmatch import fnmatchcase

from agentd.errors import Invalid, TooLarge
from agentd.protocol.hosts import Destination
from agentd.protocol.secrets import GitScope

# A session's whole policy goes to the gateway in one message.
MAX_SCOPE = 1024

# Nothing that a server could decode or resolve into another path: no dot segment, no `;` or `\`,
# and no escape but that of a space.
PATH = r"(?:/\.?[A-Za-z0-9_~+-](?:[A-Za-z0-9_~+.-]|%20)*)+"

_REPOSITORY = re.compile(rf"https://(?P<host>[^/@]+)(?P<path>{PATH}(?:/\*)?|/\*)")
# The rules of git-check-ref-format(1), but for `*`.
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^/|[/.]$|^$")


def checked(scope: GitScope) -> GitScope:
    """The scope with each URL in the form that is compared."""
    words = (*scope.repositories, *scope.branches, *scope.tags, scope.username)
    if len(json.dumps(words)) > MAX_SCOPE:
        cause = f"the repositories and patterns are over {MAX_SCOPE} characters together"
        raise TooLarge("bad_git_scope", cause, "use * in their place")
    if not scope.repositories:
        raise Invalid("bad_git_scope", "no repository is named", "add --repo URL")
    if not re.fullmatch(r"[!-9;-~]+", scope.username):
        cause = "a user name is one word of printable ASCII with no colon, and this is not"
        raise Invalid("bad_git_scope", cause, "give the name alone")
    for pattern in (*scope.branches, *scope.tags):
        if (
            _NOT_IN_A_REF.search(pattern)
            or pattern.startswith("refs/")
            or not pattern.isprintable()
        ):
            cause = f"{pattern!r} is not a pattern for the name of a branch or tag"
            raise Invalid("bad_git_scope", cause, "write it like main or 'agent/*', without refs/")
    repositories = tuple(dict.fromkeys(map(_canonical, scope.repositories)))
    return GitScope(repositories, scope.branches, scope.tags, scope.username)


def _canonical(url: str) -> str:
    if not (match := _REPOSITORY.fullmatch(url.removesuffix("/").removesuffix(".git"))):
        # Not quoted: people keep tokens in such URLs.
        cause = "a repository is named by its https:// URL, with no user name or password in it"
        remedy = "write it like https://git.example.org/team/shop, or end it in /* for all beneath"
        raise Invalid("bad_git_scope", cause, remedy)
    destination = Destination.parse(match["host"], 443)
    if destination.port == 80:
        raise Invalid("bad_git_scope", "port 80 is for plain HTTP", "name the host's HTTPS port")
    return f"https://{str(destination).removesuffix(':443')}{match['path']}"


def closeness(scope: GitScope, repository: str) -> int:
    """The length of the longest of the scope's URLs that covers this one, or else 0."""
    name = repository.removesuffix(".git")
    return max(
        (
            len(url.removesuffix("*"))
            for url in scope.repositories
            if url == name or (url.endswith("*") and name.startswith(url.removesuffix("*")))
        ),
        default=0,
    )


def is_branch(name: str) -> bool:
    is_odd = name.startswith(("-", "refs/")) or name in ("HEAD", "@") or "*" in name
    return name.isprintable() and not (is_odd or _NOT_IN_A_REF.search(name))


def may_update(scope: GitScope, ref: str) -> bool:
    """As in a refspec, `*` matches slashes too."""
    patterns = [f"refs/heads/{branch}" for branch in scope.branches]
    patterns += [f"refs/tags/{tag}" for tag in scope.tags]
    return not _NOT_IN_A_REF.search(ref) and any(fnmatchcase(ref, each) for each in patterns)
