"""The profiles that agentd ships, with an administrator's on top."""

import re
import tomllib
from pathlib import Path

from pydantic import ValidationError

from agentd.agents.documents import merged
from agentd.agents.profile import Document, Profile
from agentd.errors import Invalid, NotFound

SHIPPED = Path(__file__).with_name("profiles")
NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,31}")


class Catalog:
    """Reads every profile at once, so that a broken one stops the daemon and not a session."""

    def __init__(self, override_dir: Path) -> None:
        self._override_dir = override_dir
        self._profiles: dict[str, Profile] = {}
        documents: dict[str, Document] = {}
        for path in [*SHIPPED.glob("*.toml"), *sorted(override_dir.glob("[!.]*.toml"))]:
            documents[path.stem] = merged(documents.get(path.stem, {}), _read(path))
            self._profiles[path.stem] = _validate(path, documents[path.stem])

    def reload(self) -> None:
        """Read the profiles again. If one is broken, all stay as they were."""
        self._profiles = Catalog(self._override_dir)._profiles

    def get(self, name: str) -> Profile:
        if name not in self._profiles:
            known = ", ".join(sorted(self._profiles))
            raise NotFound(
                "no_such_agent",
                f"there is no agent profile named {name!r}",
                f"choose one of {known}, or add a profile to {self._override_dir}",
            )
        return self._profiles[name]

    def all(self) -> list[Profile]:
        return [self._profiles[name] for name in sorted(self._profiles)]


def _read(path: Path) -> Document:
    if not NAME.fullmatch(path.stem):
        raise _broken(path, "its name must be 1 to 32 lower-case letters, digits and dashes")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise _broken(path, str(error)) from None


def _validate(path: Path, document: Document) -> Profile:
    if "name" in document:
        raise _broken(path, "name: a profile takes its name from its file")
    try:
        return Profile.model_validate({**document, "name": path.stem})
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
        raise _broken(path, "; ".join(faults)) from None


def _broken(path: Path, fault: str) -> Invalid:
    return Invalid(
        "bad_profile",
        f"the profile {path} cannot be used: {fault}",
        "correct or remove the file; docs/profiles.md lists the keys",
    )
