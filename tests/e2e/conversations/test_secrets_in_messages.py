"""A project's secret that a person types into a message."""

import json

from agentd.protocol.secrets import Scope
from tests.rig.scripted import Talk

SECRET = "the-projects-own"


def test_it_is_not_in_the_audit_log_which_names_the_conversation_by_its_id(daemon, project):
    daemon.client().secrets.set(Scope.PROJECT, project.name, "DB", SECRET)
    talk = Talk(daemon, project, secrets=("DB",))
    talk.calls.sleep(talk.id)
    talk.rest(talk.calls.send(talk.name, f"use {SECRET}"))
    arguments = "ask", project.name, f"try {SECRET}", "-a", "scripted", "--secret", "DB"
    daemon.ctl(*arguments, person="alice")

    audit = daemon.client().audit
    sent, asked = (audit.records(action=action)[-1].details for action in ("send_turn", "ask"))
    assert (sent["text"], sent["conversation"]) == ("use [secret DB]", talk.id)
    assert asked["text"] == "try [secret DB]"
    assert SECRET not in json.dumps(daemon.json("audit"))


def test_stars_do_not_confirm_a_readers_guess(daemon, project):
    secrets = daemon.client().secrets
    secrets.set(Scope.PROJECT, project.name, "DB", SECRET)
    secrets.set(Scope.PERSON, "carol", "DB", "carols-own-one")
    writer, reader = (Talk(daemon, project, who, secrets=("DB",)) for who in ("bob", "carol"))
    assert writer.turn(SECRET)[0].text == "*" * len(SECRET)
    assert reader.turn(SECRET)[0].text == SECRET
