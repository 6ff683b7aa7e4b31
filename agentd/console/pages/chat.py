"""Chat: one's conversations, a new one, and each with its turns."""

import base64
import hashlib
import json
from dataclasses import replace

from starlette.responses import Response

from agentd.client import composing
from agentd.client.connection import route
from agentd.console.visits import Pages, Visit, go_to
from agentd.errors import Conflict, Invalid
from agentd.protocol.conversations import AnswerRequest, SendMessage, StartConversation
from agentd.protocol.history import AskDiff, AskUndo
from agentd.protocol.sessions import StartSession
from agentd.protocol.suggestions import Suggest
from agentd.protocol.transcript import AgentQuestion, Decision, FieldValue, QuestionField

MAX_LISTED = 50

_DECISIONS: tuple[Decision, ...] = ("allow", "allow_always", "deny")

pages = Pages()


@pages.get("/chat")
def conversations(visit: Visit) -> Response:
    search = visit.query.get("search", "").strip()
    own = [each for each in visit.client.conversations.all() if each.person == visit.status.person]
    found = [
        each
        for each in own
        if search.lower() in f"{each.title} {each.name} {each.project} {each.agent}".lower()
    ]
    found.sort(key=lambda each: (each.state != "waiting", -each.updated_at))
    return visit.page(
        "chat/conversations.html",
        conversations=found[:MAX_LISTED],
        unlisted=len(found[MAX_LISTED:]),
        total=len(own),
        search=search,
        projects=[
            each
            for each in visit.client.projects.all()
            if visit.status.person in (each.owner, *each.editors, *each.readers)
        ],
        chosen=visit.query.get("project") or (own[-1].project if own else ""),
        agents=[agent for agent in visit.client.agents.all() if agent.conversations],
    )


@pages.post("/chat")
def start(visit: Visit) -> Response:
    """The name follows from the form, so that sending it again starts no second conversation."""
    message, choices = _message(visit), ("nonce", "project", "agent", "mode")
    session = StartSession(
        visit.field("project"),
        agent=visit.field("agent") or StartSession.agent,
        name=visit.field("name").strip() or f"chat-{_digest(visit, *choices)[:6]}",
        plan=visit.field("mode") == "plan",
    )
    request = StartConversation(session, auto_approve=visit.field("mode") == "auto", reuse=True)
    started = visit.client.conversations.start(request)
    command = message.command and not started.read_only
    visit.client.conversations.send(started.id, replace(message, command=command))
    return go_to(route("chat", started.id))


@pages.get("/chat/{name}")
def conversation(visit: Visit, name: str) -> Response:
    found = visit.client.conversations.get(name)
    return visit.page("chat/conversation.html", conversation=found)


@pages.post("/chat/{name}")
def send(visit: Visit, name: str) -> None:
    message = _message(visit)
    command = message.command and not visit.client.conversations.get(name).read_only
    visit.client.conversations.send(name, replace(message, command=command))


@pages.post("/chat/{name}/answer")
def answer(visit: Visit, name: str) -> None:
    its_id = visit.query.get("request", "")
    decision = next((each for each in _DECISIONS if each == visit.field("decision")), None)
    values = None if decision else _values(visit, _question(visit, name, its_id))
    visit.client.conversations.answer(name, AnswerRequest(its_id, decision, values))


@pages.post("/chat/{name}/cancel")
def cancel(visit: Visit, name: str) -> None:
    visit.client.conversations.cancel(name)


@pages.post("/chat/{name}/remove")
def remove(visit: Visit, name: str) -> Response:
    visit.client.conversations.remove(name)
    return go_to("/chat")


@pages.post("/chat/{name}/suggest")
def suggest(visit: Visit, name: str) -> Response:
    project = visit.client.conversations.get(name).project
    made = visit.client.suggestions.add(Suggest(project, visit.field("text")))
    return visit.page("chat/suggested.html", suggestion=made)


@pages.get("/chat/{name}/turns/{turn:int}")
def changes(visit: Visit, name: str, turn: int) -> Response:
    found = visit.client.conversations.get(name)
    diff = visit.client.conversations.diff(name, turn, AskDiff(stat=True))
    return visit.page("chat/turn.html", conversation=found, turn=turn, diff=diff)


@pages.post("/chat/{name}/turns/{turn:int}/cancel")
def cancel_turn(visit: Visit, name: str, turn: int) -> None:
    visit.client.conversations.cancel(name, turn)


@pages.post("/chat/{name}/turns/{turn:int}/undo")
def undo(visit: Visit, name: str, turn: int) -> Response:
    request = AskUndo(paths=tuple(visit.form.getlist("path")), quoted=True)
    undone = visit.client.conversations.undo(name, turn, request)
    return visit.page("transcript/undone.html", undone=undone)


def _message(visit: Visit) -> SendMessage:
    """Its key is the same if the page sends it again, having had no answer."""
    text = visit.field("text")
    try:
        files = zip(visit.form.getlist("file_name"), visit.form.getlist("file"), strict=True)
        attachments = [composing.of_bytes(name, base64.b64decode(data)) for name, data in files]
    except ValueError:
        raise Invalid("bad_attachment", "a file cannot be read", "attach it again") from None
    if not text.strip():
        raise Invalid("empty_message", "the message is empty", "say what the agent is to do")
    key = _digest(visit, "nonce", "text", "file_name", "file") if visit.field("nonce") else None
    return SendMessage(text, key, tuple(attachments), bool(composing.COMMAND.fullmatch(text)))


def _digest(visit: Visit, *names: str) -> str:
    values = json.dumps([visit.form.getlist(name) for name in names])
    return hashlib.sha256(values.encode()).hexdigest()


def _question(visit: Visit, name: str, its_id: str) -> AgentQuestion:
    for request in visit.client.conversations.get(name).requests:
        if request.id == its_id and isinstance(request, AgentQuestion):
            return request
    cause = "the question has been answered or withdrawn"
    raise Conflict("no_request", cause, "see the conversation")


def _values(visit: Visit, question: AgentQuestion) -> dict[str, FieldValue]:
    """The form names fields and choices by their places, as the agent's names may be anything."""
    return {
        field.name: _value(field, texts)
        for place, field in enumerate(question.fields)
        if (texts := [text for text in visit.form.getlist(f"field-{place}") if text])
    }


def _value(field: QuestionField, texts: list[str]) -> FieldValue:
    try:
        if field.choices:
            texts = [field.choices[int(text)].value for text in texts]
        match field.kind:
            case "array":
                return texts if field.choices else [each.strip() for each in texts[0].split(",")]
            case "boolean":
                return texts[0] == "true"
            case "integer":
                return int(texts[0])
            case "number":
                return float(texts[0])
    except (ValueError, IndexError):
        cause = f"the answer does not fit {field.title or field.name}"
        raise Invalid("bad_answer", cause, f"give a valid {field.kind}") from None
    return texts[0]
