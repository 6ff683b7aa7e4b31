"""The daemon's settings: a TOML file, then AGENTD_* variables, then flags."""

from agentd.settings.config import Config
from agentd.settings.schema import CheckpointSettings, Folders, Settings, TerminalSettings

__all__ = ["CheckpointSettings", "Config", "Folders", "Settings", "TerminalSettings"]
