"""How many connections the token socket holds, and whose.

They all come from the console's uid, so each is counted against the person whose token it brings.
"""

import resource
from collections import Counter, defaultdict

from agentd.api.peers import ControlPeer
from agentd.errors import TooMany
from agentd.people.slots import Person

MAX_CONNECTIONS = 4096
"""With a token, and half as many without. The control socket and the sessions need the rest."""
PERSON_SHARE = 1 / 8


class TokenConnections:
    def __init__(self) -> None:
        self._most = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._anonymous: defaultdict[int, dict[ControlPeer, None]] = defaultdict(dict)
        """By uid, the oldest first."""
        self._people: dict[ControlPeer, int] = {}
        self._counts = Counter[int]()

    def add(self, peer: ControlPeer) -> None:
        """A new connection always gets in, or idle ones could keep every token out."""
        self._anonymous[peer.uid][peer] = None
        if sum(map(len, self._anonymous.values())) > self._most // 2:
            longest = max(self._anonymous.values(), key=len)
            oldest = next(iter(longest))
            self.remove(oldest)
            oldest.cut_off(_too_many("too many connections have yet to send a token"))

    def admit(self, peer: ControlPeer, person: Person) -> None:
        if self._counts[person.uid] >= (most := int(self._most * PERSON_SHARE)):
            raise _too_many(f"the tokens of {person.name} have {most} connections open")
        if len(self._people) >= self._most:
            raise _too_many(f"tokens have {self._most} connections open")
        self.remove(peer)
        self._people[peer] = peer.counts_against = person.uid
        self._counts[person.uid] += 1

    def remove(self, peer: ControlPeer) -> None:
        if (uid := self._people.pop(peer, None)) is not None:
            self._counts[uid] -= 1
        self._anonymous[peer.uid].pop(peer, None)
        if not self._anonymous[peer.uid]:
            del self._anonymous[peer.uid]


def _too_many(cause: str) -> TooMany:
    return TooMany("too_many_connections", cause, "close some, or try again later")
