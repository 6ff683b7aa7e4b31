"""Running one of agentd's own modules in an internal session, with only the standard library."""

import os
import sys
from contextlib import ExitStack

import agentd
from agentd.confine.plan import Access, Bind
from agentd.projects.folders import Opened, within

# Mounts are named in variables, as Landlock-only mode puts the host's paths into those.
ENVIRONMENT = {"PACKAGES": "/agent/lib"}


def argv(module: str, variable: str) -> list[str]:
    """Calls the module's `main` with the value of that variable."""
    boot = (
        "import os, sys; sys.path.append(os.environ['PACKAGES']);"
        f"from {module} import main; main(os.environ[{variable!r}])"
    )
    return [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", boot]


def mounts(until: ExitStack, why: str) -> list[Bind]:
    places = {f"{ENVIRONMENT['PACKAGES']}/agentd": agentd.__path__[0]}
    if not within(prefix := os.path.realpath(sys.base_prefix), "/usr"):
        places[prefix] = prefix
    return [
        Bind(target, Opened.trusted(path, until).source, Access.READ, why)
        for target, path in places.items()
    ]
