"""Starting a conversation, or going on with one, for `chat` and `acp`."""

from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from agentd.client import Client
from agentd.ctl import folder, importing, output, starting, toolchains
from agentd.ctl.defaults import with_default_agent
from agentd.ctl.options import start_request
from agentd.ctl.private import with_daemon
from agentd.errors import AgentdError, NotFound
from agentd.protocol import options
from agentd.protocol.conversations import ConversationInfo, StartConversation
from agentd.protocol.daemon import Status
from agentd.protocol.projects import owner_reads_notice

_NOT_OPTIONS = ("name", "cwd", "search_path", "agent", "env")


def request_from(client: Client, given: dict[str, Any]) -> StartConversation:
    channel, auto_approve = given.pop("channel"), given.pop("auto_approve")
    return StartConversation(start_request(client, **given), channel, auto_approve)


def is_given(parameter: str) -> bool:
    source = click.get_current_context().get_parameter_source(parameter)
    return source is not ParameterSource.DEFAULT


def find_or_start(client: Client, request: StartConversation) -> ConversationInfo:
    """It says who else can read it now, as a session's notices come only with the first turn."""
    found = _find_or_start(client, request)
    if found.read_by:
        output.tell(owner_reads_notice(found.read_by, found.project))
    return found


def _find_or_start(client: Client, request: StartConversation) -> ConversationInfo:
    status = with_daemon(client, client.daemon.status)
    if found := _own(client, status, request.session.name):
        return go_on(client, found, request)
    importing.propose(client, status.person, asks=False)
    toolchains.propose(client, status.person)
    request = replace(request, session=with_default_agent(client, request.session), reuse=True)
    folder.offer(client, request.session)
    started = start(client, status, request)
    output.tell(f"{started.name} is a new conversation with {started.agent}, in {started.project}")
    return started


def start(client: Client, status: Status, request: StartConversation) -> ConversationInfo:
    """Whoever administers a private daemon gets a missing adapter installed."""

    def attempt() -> ConversationInfo:
        with starting.progress(client, f"starting {request.session.agent}"):
            return client.conversations.start(request)

    try:
        return attempt()
    except AgentdError as error:
        if error.code != "adapter_not_installed" or not (status.private and status.admin):
            raise
    from agentd.ctl.agents import install_adapter

    install_adapter(client, request.session.agent)
    return attempt()


def go_on(client: Client, found: ConversationInfo, request: StartConversation) -> ConversationInfo:
    """A conversation keeps its options. If any are given, the daemon checks that it has them."""
    asked = request.session
    named = {option.name for option in options.given(asked)}.difference(_NOT_OPTIONS)
    if is_given("env"):
        output.tell(f"{found.name} keeps the variables that it was started with")
    if not (named or request.channel or request.auto_approve or is_given("agent")):
        return found
    agent = asked.agent if is_given("agent") else found.agent
    asked = replace(asked, name=found.name, project=asked.project or found.project, agent=agent)
    return client.conversations.start(replace(request, session=asked, reuse=True))


def _own(client: Client, status: Status, name: str | None) -> ConversationInfo | None:
    """An administrator sees other people's too, and must not join one by giving a common name."""
    if name is None:
        return None
    try:
        found = client.conversations.get(name)
    except AgentdError as error:
        if isinstance(error, NotFound) or error.code == "ambiguous_conversation":
            return None
        raise
    return found if found.person == status.person or found.id == name else None
