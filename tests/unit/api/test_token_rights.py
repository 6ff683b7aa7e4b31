"""Whoever adds a route, or a field that a token could send, has to say what it means for tokens."""

import dataclasses
import itertools
import typing

import pytest

from agentd.api import app, audit, token_rights
from agentd.errors import Forbidden
from agentd.people.tokens import Token
from agentd.protocol.tokens import TokenKind, TokenScope

ROUTES = {route.name: route for module in app._ROUTES for route in module.router.routes}
OPEN = set().union(*token_rights.ROUTES.values())

# These name nothing of the daemon's host. Any that does belongs in `token_rights.HOST_FIELDS`.
HARMLESS_FIELDS = {
    "StartSession": """
        project cwd agent name argv env terminal columns rows plan protect hide allow_hosts network
        memory tasks cpu timeout idle max_tokens tmp_size secrets secret_files worktree checkpoint
        account defaults attaches provider
    """,
    "AcceptHomeChanges": "accept",
    "AddSchedule": "name jobs cron timezone overlap catch_up",
    "AddTrigger": "writable replace",
    "AnswerRequest": "id decision values",
    "ApplyJob": "project",
    "Ask": "session text channel conversation continue_last key",
    "AskDiff": "paths cwd checkpoint last_turn quoted patch stat exact",
    "AskPolicy": "session",
    "AskUndo": "paths cwd checkpoint last_turn quoted force dry_run rewind",
    "Attach": "term columns rows watch",
    "Attachment": "name data media_type",
    "Cancel": "turn",
    "ChangeProject": "prompts instructions protect hide owner_reads owner",
    "ChangeRoles": "roles",
    "CopyFiles": "direction path name",
    "CreateToken": "name scope projects expires speaks_for",
    "Decide": "id choices",
    "DiscardWorktree": "branch force",
    "GitScope": "repositories branches tags username",
    "Hosts": "hosts save",
    "JobIds": "ids",
    "JobSpec": "session text input channel check push retries",
    "Keys": "keys",
    "MergeWorktree": "branch",
    "OpenShell": "argv terminal",
    "Resume": "argv columns rows attaches options unset",
    "RevertHomeChanges": "paths",
    "ReviewTrust": "project cwd agent accept revoke apply discard discard_digests held held_by",
    "RunCommand": "session stdin",
    "RunInSession": "argv stdin",
    "Send": "text submit command wait timeout",
    "SendMessage": "text key attachments command",
    "SetBudget": "limit",
    "SetSecret": "value git",
    "SetWebhook": "secret_url format kinds",
    "Share": "role",
    "Signal": "number",
    "StartConversation": "session channel auto_approve reuse",
    "Stop": "grace",
    "SubmitJobs": "job projects repos parallel after after_any key",
    "Suggest": "project text patch",
    "WorktreeSetup": "command",
}
HARMLESS_PARAMETERS = """
    account action after all attempt branch by colours cwd days expect host last limit model person
    project before max_ended own session since state timeout undecided until used
"""


def fields_in(hint, path=()):
    """Each field at any depth, with its class and the names that lead to it."""
    if dataclasses.is_dataclass(hint):
        for name, inner in typing.get_type_hints(hint).items():
            if name in {field.name for field in dataclasses.fields(hint)}:
                yield hint, (*path, name)
                yield from fields_in(inner, (*path, name))
    for each in typing.get_args(hint):
        yield from fields_in(each, path)


def body_of(route):
    return token_rights.hints_of(ROUTES[route].endpoint).get("request")


def test_every_route_is_classified_once():
    classes = (*token_rights.ROUTES.values(), token_rights.LINK_ROUTES, token_rights.HOST_ROUTES)
    anonymous = [name for name, route in ROUTES.items() if audit.class_of(route) is audit.anonymous]
    assert sorted(itertools.chain(*classes, anonymous)) == sorted(ROUTES)
    for name in ("OVERSIGHT", "BEYOND_PROJECTS", "STEERING", "BOT_ROUTES"):
        assert getattr(token_rights, name) <= OPEN, name


def test_every_field_and_parameter_that_a_token_can_send_is_classified():
    unclassified = {
        f"{kind.__name__}.{path[-1]}"
        for route in OPEN
        for kind, path in fields_in(body_of(route))
        if (path[-1] in token_rights.HOST_FIELDS.get(kind, ()))
        == (path[-1] in HARMLESS_FIELDS.get(kind.__name__, "").split())
    }
    parameters = {each.name for route in OPEN for each in ROUTES[route].dependant.query_params}
    bodies = {each.name for route in OPEN for each in ROUTES[route].dependant.body_params}

    assert not unclassified
    assert parameters - set(HARMLESS_PARAMETERS.split()) == token_rights.HOST_PARAMETERS
    assert bodies == {"request"}  # the only one that is checked


def test_a_field_of_the_host_is_refused_wherever_a_request_can_hold_it():
    token = Token("id", 1, "name", TokenKind.API, TokenScope.FULL, 0, 0)
    refused = set()
    for route in OPEN:
        for kind, path in fields_in(body_of(route)):
            body = ["x"]
            for name in reversed(path):
                body = {name: body}
            if path[-1] in token_rights.HOST_FIELDS.get(kind, ()):
                with pytest.raises(Forbidden) as error:
                    token_rights.require_fields(token, body_of(route), body)
                assert error.value.code == "not_by_token"
                refused.add((route, *path))
            else:
                token_rights.require_fields(token, body_of(route), body)

    assert {
        ("resume_session", "options", "write"),
        ("open_shell", "terminal", "ssh_agent"),
    } < refused
