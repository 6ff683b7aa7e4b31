"""Reading the settings, and saying what is wrong with them."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from agentd.errors import Invalid
from agentd.protocol import locations
from agentd.settings.schema import Settings


class Config:
    """The settings in force, and their source. A reload replaces `settings`, so don't cache it."""

    def __init__(
        self, file: Path | None = None, *, private: bool = False, flags: Mapping[str, Any] = {}
    ) -> None:
        self.rootless = os.geteuid() != 0
        self.private = private or self.rootless
        self._defaults = locations.private() if self.private else locations.SYSTEM
        self._file_is_optional = file is None
        self._flags = flags
        self.file = Path(file or self._defaults.config).absolute()
        self.settings = self.load()

    @property
    def namespaces(self) -> bool:
        return self.settings.isolation == "namespaces"

    @property
    def parent_dir_mode(self) -> int:
        """The mode of the folders above a home. Without mounts, a slot has to traverse them."""
        return 0o700 if self.namespaces or self.rootless else 0o711

    def load(self) -> Settings:
        values = self._read()
        values.setdefault("state_dir", self._defaults.state_dir)
        values.setdefault("runtime_dir", self._defaults.runtime_dir)
        remedy = f"correct it in {self.file} or in its AGENTD_* variable"
        try:
            return Settings(**values).model_copy(update=self._flags)
        except ValidationError as error:
            cause = "; ".join(map(_describe, error.errors()))
            raise Invalid("bad_settings", cause, remedy) from error
        except SettingsError as error:
            raise Invalid("bad_settings", str(error), f"{remedy}; a list is JSON there") from error

    def _read(self) -> dict[str, Any]:
        if self._file_is_optional and not self.file.exists():
            return {}
        try:
            values = tomllib.loads(self.file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            cause = f"cannot read {self.file}: {error.strerror}"
            raise Invalid("bad_settings", cause, "check its path and its mode") from error
        except ValueError as error:
            cause = f"{self.file} is not valid TOML: {error}"
            raise Invalid("bad_settings", cause, "correct it, and save it as UTF-8") from error
        # Checked here, because BaseSettings takes keys such as `_env_file` as its own arguments.
        if unknown := sorted(values.keys() - Settings.model_fields.keys()):
            cause = "; ".join(f"unknown setting {key}" for key in unknown)
            raise Invalid("bad_settings", cause, f"correct or remove it in {self.file}")
        return values


def _describe(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"unknown setting {key}"
    return f"{key}: {error['msg'].removeprefix('Value error, ')}"
