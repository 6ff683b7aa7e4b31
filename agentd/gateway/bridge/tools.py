"""The tools that a session is offered. Their docstrings are what the model reads."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from agentd.gateway.messages import Message
from agentd.protocol.suggestions import MAX_PATCH, MAX_TEXT

Name = Annotated[str, Field(min_length=1, max_length=64)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]


class SubmitSuggestion(Message):
    """Propose a change to the project's owner. Use it when you may not make the change yourself."""

    tool: Literal["submit_suggestion"] = "submit_suggestion"
    text: Text = Field(description="What should change, and why.")
    patch: str = Field(
        "",
        max_length=MAX_PATCH,
        description="A unified diff as git writes it (a/FILE, b/FILE), from the project's top.",
    )


class ListCrews(Message):
    """List the other Crews that you may ask with ask_crew."""

    tool: Literal["list_crews"] = "list_crews"


class AskCrew(Message):
    """Ask another Crew a question, and get its answer. It sees nothing but your question."""

    tool: Literal["ask_crew"] = "ask_crew"
    crew: Name
    question: str = Field(min_length=1, max_length=MAX_PATCH)
    agent: str = Field("", max_length=64, description="The CLI that answers. By default, your own.")
    wait: bool = Field(
        True, description="If false, this returns at once, and the answer comes later as a message."
    )


class RequestHost(Message):
    """Ask a person to let this session reach a host that the network refused."""

    tool: Literal["request_host"] = "request_host"
    host: str = Field(min_length=1, max_length=260, description="HOST or HOST:PORT.")
    reason: Text


class RequestPath(Message):
    """Ask a person to show this session a folder of the host's."""

    tool: Literal["request_path"] = "request_path"
    path: str = Field(min_length=1, max_length=4096, description="Its absolute path on the host.")
    write: bool = False
    reason: Text


class UpdatePrompt(Message):
    """Replace the project's whole prompt, for later sessions. An editor's call is a suggestion."""

    tool: Literal["update_prompt"] = "update_prompt"
    text: str = Field(max_length=MAX_PATCH)
    mode: Literal["all", "builder", "run"] = Field(
        "all", description="In a Crew, the mode whose prompt this is."
    )


class ListSchedules(Message):
    """List your user's schedules in this project: jobs that agentd runs at set times."""

    tool: Literal["list_schedules"] = "list_schedules"


class ProposeSchedule(Message):
    """Propose a prompt or a command to be run in this project at set times, if a person accepts."""

    tool: Literal["propose_schedule"] = "propose_schedule"
    name: Name = Field(description="Letters, digits and dashes.")
    cron: str = Field(max_length=200, description="Five fields, such as `30 2 * * mon-fri`.")
    timezone: str = Field("UTC", max_length=64, description="Such as Europe/Berlin.")
    prompt: str = Field("", max_length=MAX_TEXT, description="Each run is a new conversation.")
    command: str = Field("", max_length=MAX_TEXT, description="For a shell, in place of a prompt.")
    agent: str = Field("", max_length=64, description="The CLI for the prompt. By default, yours.")


Tool = (
    SubmitSuggestion
    | ListCrews
    | AskCrew
    | RequestHost
    | RequestPath
    | UpdatePrompt
    | ListSchedules
    | ProposeSchedule
)

TOOLS: dict[str, type[Tool]] = {kind.model_fields["tool"].default: kind for kind in get_args(Tool)}
FOR_WRITERS = frozenset({UpdatePrompt, ProposeSchedule})
