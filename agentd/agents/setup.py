"""Gathers a profile's fragments into the argv, environment and files of one launch."""

import re
from collections.abc import Callable, Iterable, Mapping

from agentd.agents.documents import encoded, filled, merged, rewritten, with_tables_of
from agentd.agents.profile import Document, Fragment


class Setup:
    """Collects fragments from several features, since a key and an MCP server may share a file."""

    def __init__(self, **values: str) -> None:
        self.values = values
        self.args: list[str] = []
        self.env: dict[str, str] = {}
        self.seeds: dict[str, Document] = {}
        self._files: dict[str, str | Document] = {}
        self._kept: dict[str, str | Document] = {}
        self.project_files: dict[str, str | Document] = {}
        self._moved: Callable[[str], str] = str

    def add(self, fragment: Fragment, **values: str) -> None:
        """Add `fragment`, with `values` for its placeholders beside those of the whole launch."""
        values = self.values | values
        self.args += [filled(argument, values) for argument in fragment.args]
        self.env |= {name: filled(value, values) for name, value in fragment.env.items()}
        for path, seed in fragment.seeds.items():
            self.seeds[path] = merged(self.seeds.get(path, {}), filled(seed, values))
        _add_files(self._files, fragment.files, values)
        _add_files(self.project_files, fragment.project_files, values)
        for path, kept in self._kept.items():
            if isinstance(kept, dict) and isinstance(content := self._files[path], dict):
                self._files[path] = with_tables_of(kept, content)

    def add_and_keep(self, fragment: Fragment, **values: str) -> None:
        """Like `add`, but later arrays of tables in its files join its own, as hooks must."""
        self.add(fragment, **values)
        _add_files(self._kept, fragment.files, self.values | values)

    def files(self) -> dict[str, bytes]:
        return {path: encoded(path, content) for path, content in self._files.items()}

    def move_files(self, to: str) -> None:
        """Move the files from /etc to beneath `to`, and rewrite every mention of their paths."""
        folders = "|".join({re.escape(path.split("/")[2]) for path in self._files})
        mention = re.compile(rf"(?<![\w.-])/etc(?=/(?:{folders})\b)")

        def moved(text: str) -> str:
            return mention.sub(to, text)

        if self._files:
            self._moved = moved
            self.args = [*map(moved, self.args)]
            self.env = {name: moved(value) for name, value in self.env.items()}
            self._files = {
                moved(path): rewritten(text, moved) for path, text in self._files.items()
            }

    def fill(self, arguments: Iterable[str]) -> list[str]:
        return [filled(self._moved(argument), self.values) for argument in arguments]


def _add_files(
    files: dict[str, str | Document],
    templates: Mapping[str, str | Document],
    values: Mapping[str, str],
) -> None:
    for path, template in templates.items():
        content, earlier = filled(template, values), files.get(path)
        if isinstance(content, dict) and isinstance(earlier, dict):
            content = merged(earlier, content)
        files[path] = content
