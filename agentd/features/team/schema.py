"""The tables of the team's file. The same types describe the team that the daemon has now.

A field's default is what `--prune` goes back to, and `export` leaves out.
"""

import functools
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, StrictBool

from agentd.features.team.values import (
    Count,
    Dollars,
    Duration,
    Host,
    InnerPath,
    Number,
    Port,
    Prompt,
    Set,
    Size,
    Text,
    Tokens,
)
from agentd.protocol.projects import Kind
from agentd.protocol.sharing import Route

Key = tuple[str, ...]
"""The way to a value, as in ("projects", "shop", "editors")."""


class Table(BaseModel):  # noqa: PLW1641 (it holds dicts)
    model_config = ConfigDict(extra="forbid", frozen=True)

    NEVER_PRUNED: ClassVar[tuple[str, ...]] = ()
    """These stay as they are when the file leaves them out, even with `--prune`."""

    @classmethod
    @functools.cache
    def blank(cls) -> Self:
        return cls()

    def __eq__(self, other: object) -> bool:
        """By value, whether a default was stated or left out."""
        return type(other) is type(self) and vars(other) == vars(self)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def changes_from(self, old: Self, *names: str) -> dict[str, Any]:
        """The values that differ, of these keys or of all, as a request would hold them."""
        return {
            name: tuple(sorted(value)) if isinstance(value, frozenset) else value
            for name, value in vars(self).items()
            if (not names or name in names) and value != getattr(old, name)
        }


class Amounts(Table):
    usd: Dollars | None = None
    tokens: Tokens | None = None


class BudgetTable(Table):
    daily: Amounts = Amounts()
    monthly: Amounts = Amounts()


class _SessionLimits(Table):
    memory: Size | None = None
    tasks: Count | None = None
    cpu: Number | None = None
    timeout: Duration | None = None
    idle: Duration | None = None
    max_tokens: Tokens | None = None
    tmp_size: Size | None = None


class LimitsTable(_SessionLimits):
    disk: Size | None = None
    ptys: Count | None = None
    sessions_per_person: Count | None = None
    daily_tokens: Tokens | None = None
    daily_time: Duration | None = None


class DefaultsTable(_SessionLimits):
    """Those of `project defaults` that can reach a colleague."""

    agent: Text | None = None
    account: Text | None = None
    provider: Text | None = None
    env: dict[Text, Text] = {}
    keep_env: Set[Text] = frozenset()
    """Variables that keep the value that the daemon has, which the file does not give."""
    read: Set[Text] = frozenset()
    write: Set[Text] = frozenset()
    list: Set[Text] = frozenset()
    host_ports: Set[Port] = frozenset()


class PersonTable(Table):
    NEVER_PRUNED = ("login", "git_name", "git_email", "suspended")

    login: Annotated[Text, BeforeValidator(lambda v: str(v) if type(v) is int else v)] | None = None
    admin: StrictBool = False
    suspended: StrictBool = False
    git_name: Text | None = None
    git_email: Text | None = None
    email: Text = ""
    account: Text = ""
    limits: LimitsTable = LimitsTable()
    budget: BudgetTable = BudgetTable()


class GroupTable(Table):
    members: Set[Text] = frozenset()
    limits: LimitsTable = LimitsTable()


class AccountTable(Table):
    NEVER_PRUNED = ("agent", "managers")

    agent: Text | None = None
    managers: Set[Text] = frozenset()
    users: Set[Text] = frozenset()
    everyone: StrictBool = False
    budget: BudgetTable = BudgetTable()


class ModeTable(Table):
    NEVER_PRUNED = ("prompt",)

    prompt: Prompt = ""
    skills: Text = ""


class ProjectTable(Table):
    NEVER_PRUNED = ("path", "owner", "kind", "instructions", "prompt")

    path: Text | None = None
    owner: Text | None = None
    kind: Kind = Kind.CODE
    editors: Set[Text] = frozenset()
    readers: Set[Text] = frozenset()
    hosts: Set[Host] = frozenset()
    protect: Set[InnerPath] = frozenset()
    unprotect: Set[InnerPath] = frozenset()
    hide: Set[InnerPath] = frozenset()
    owner_reads: StrictBool = False
    instructions: Route | None = None
    prompt: Prompt = ""
    skills: Text = ""
    builder: ModeTable = ModeTable()
    run: ModeTable = ModeTable()
    defaults: DefaultsTable = DefaultsTable()
    """Root's, so that they are the same whichever administrator applies the file."""
    defaults_by: dict[Text, DefaultsTable] = {}
    """Those that the owner or an administrator has saved, which hold with that person's rights."""
    budget: BudgetTable = BudgetTable()

    def modes(self) -> dict[str, ModeTable]:
        """By the keys that a project's settings use."""
        every = self.run.model_copy(update={"prompt": self.prompt, "skills": self.skills})
        return {"": every, "builder": self.builder, "run": self.run}


class Team(Table):
    default_account: Text = ""
    people: dict[Text, PersonTable] = {}
    groups: dict[Text, GroupTable] = {}
    accounts: dict[Text, AccountTable] = {}
    projects: dict[Text, ProjectTable] = {}
