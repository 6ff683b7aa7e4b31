"""What a session's record remembers of its agent."""

from dataclasses import dataclass, replace

from agentd.agents.hooks import HookReport
from agentd.agents.profile import Reports
from agentd.sessions.records import Note, Record


@dataclass(frozen=True)
class AgentNotes:
    home: str = ""
    copy: str | None = None
    """The folder of the managed copy that it runs."""
    adapter_copy: str | None = None
    conversation: str | None = None
    opening: str | None = None
    """The argument that was its first message, which a resume must not send again."""

    @property
    def copies(self) -> set[str]:
        return {folder for folder in (self.copy, self.adapter_copy) if folder}

    @classmethod
    def of(cls, record: Record) -> "AgentNotes":
        return _NOTE.get(record) or cls()

    def keep_in(self, record: Record) -> bool:
        """Returns whether that changed the record."""
        changed = self != self.of(record)
        _NOTE.set(record, self)
        return changed


_NOTE = Note("agent", AgentNotes)


def learn(record: Record, names: Reports, reports: list[HookReport]) -> bool:
    """Take in what the hooks have reported. Returns whether that changed the record."""
    notes = AgentNotes.of(record)
    for report in reports:
        notes = replace(notes, conversation=report.conversation(names) or notes.conversation)
        if (prompt := report.text(names.prompt)) and not notes.opening:
            given = (word for word in record.request.argv if word.strip() == prompt.strip())
            notes = replace(notes, opening=next(given, None))
    return notes.keep_in(record)
