"""The ways in which a daemon can run, for promises that hold in each."""

from typing import NamedTuple

import pytest

from tests.rig.daemon import LOGINS, Daemon, Project


class Setting(NamedTuple):
    daemon: Daemon
    person: str
    project: Project

    def sh(self, script, *options, **more):
        return self.daemon.sh(self.person, self.project, script, *options, **more)


def alices(daemon):
    """A new project of alice's login. Without root, her person has another name."""
    person = daemon.client().people.all()[0].name if daemon.uid else "alice"
    return Setting(daemon, person, daemon.add_project(person, path=daemon.folder("alice")))


def started(daemon, *wrapper, **options):
    daemon.start(*wrapper, **options)
    return daemon if daemon.uid else daemon.add_people()


UIDS = {"root": 0, "rootless": LOGINS["alice"]}
MOSTLY_ROOT = ("root", pytest.param("rootless", marks=pytest.mark.variant))
"""For a fixture. Without root, `make test` runs only the tests that are marked `representative`."""
