"""Provider keys, a person's or a project's. They can be written, and never read."""

from dataclasses import dataclass

from agentd.client import Client
from agentd.console.visits import Pages, Visit
from agentd.protocol.secrets import ProviderInfo, Scope, SecretInfo

pages = Pages()


@dataclass(frozen=True)
class Keys:
    scope: Scope
    holder: str
    secrets: list[SecretInfo]
    providers: list[ProviderInfo]

    @classmethod
    def of(cls, client: Client, scope: Scope, holder: str) -> "Keys":
        its = [
            each for each in client.secrets.all() if (each.scope, each.holder) == (scope, holder)
        ]
        return cls(scope, holder, its, client.secrets.providers())


@pages.post("/keys")
def set_key(visit: Visit) -> None:
    visit.client.secrets.set(*_named(visit), visit.field("value"))


@pages.post("/keys/remove")
def remove_key(visit: Visit) -> None:
    visit.client.secrets.remove(*_named(visit))


def _named(visit: Visit) -> tuple[Scope, str, str]:
    return visit.choice("scope", Scope), visit.field("holder"), visit.field("name")
