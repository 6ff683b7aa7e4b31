"""The repository that a job is to clone."""

import re
from dataclasses import dataclass

from agentd.errors import Invalid
from agentd.gateway.git_scope import PATH, is_branch
from agentd.protocol.hosts import Destination
from agentd.protocol.text import as_name

MAX_BRANCH = 200

_MAX_URL = 1000
_URL = re.compile(rf"https://(?P<host>[^/@\s]+){PATH}/?")


@dataclass(frozen=True)
class Remote:
    url: str
    host: str
    """With its port, as an allowlist has it."""
    branch: str | None

    @classmethod
    def parse(cls, text: str) -> "Remote":
        url, has_branch, branch = text.partition("#")
        if len(url) > _MAX_URL or not (match := _URL.fullmatch(url)):
            # Not quoted: people keep tokens in such URLs.
            cause = "a repository is named by its https:// URL, with no user name or password in it"
            remedy = (
                "write it like https://git.example.org/team/shop, and store a token with"
                " `agentctl secret set --repo`; name a folder of this host with -p"
            )
            raise Invalid("bad_repo", cause, remedy)
        if has_branch and (len(branch) > MAX_BRANCH or not is_branch(branch)):
            cause = f"{branch[:80]!r} cannot be the name of a branch"
            raise Invalid("bad_repo", cause, f"write it like {url}#main")
        return cls(url, str(Destination.parse(match["host"], 443)), branch or None)

    @property
    def plain_url(self) -> str:
        """The same for each way to spell it."""
        return self.url.removesuffix("/").removesuffix(".git")

    @property
    def name(self) -> str:
        return as_name(self.plain_url.rpartition("/")[2][:32])
