"""Calls from Crew to Crew, on the wire."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guest:
    crew: str
    guest: str
    """The project whose sessions may ask that Crew."""
