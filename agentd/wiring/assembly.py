"""Where features hand in what they have made."""

from collections.abc import Callable
from typing import TypeVar, cast

from fastapi import APIRouter

from agentd.sessions.start import Participant

T = TypeVar("T")


class Assembly:
    def __init__(self) -> None:
        self.parts: dict[type, object] = {}
        self.participants: list[Participant] = []
        self.last: list[Participant] = []
        self.routers: list[APIRouter] = []
        self.around_routes: list[Callable[..., object]] = []

    def add(self, part: T) -> T:
        """Offer a part to routes and to other features. A participant also takes the next turn."""
        self.parts[type(part)] = part
        if isinstance(part, Participant):
            self.participants.append(part)
        return part

    def add_last(self, participant: Participant) -> None:
        """For one that has to see what all the others have added."""
        self.last.append(participant)

    def get(self, kind: type[T]) -> T:
        return cast(T, self.parts[kind])
