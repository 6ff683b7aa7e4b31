"""One conversation, as an editor's session."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from agentd.client import Client, describing
from agentd.ctl.acp import prompts, updates
from agentd.ctl.acp.rpc import Call, Json, Peer
from agentd.ctl.chat import answers
from agentd.ctl.chat.feed import closes, removed
from agentd.errors import AgentdError
from agentd.protocol import transcript as events
from agentd.protocol.conversations import AnswerRequest, ConversationInfo

_STOP_REASONS = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "refused": "refusal",
    "limit": "max_tokens",
}


class Session:
    """It passes on every turn, also one that was sent from elsewhere."""

    def __init__(
        self,
        client: Client,
        peer: Peer,
        conversation: ConversationInfo,
        its_id: str,
        folders: prompts.Folders,
        *,
        has_forms: bool,
    ) -> None:
        self.id = its_id
        self._client = client
        self._peer = peer
        self._conversation = conversation
        self._folders = folders
        self._has_forms = has_forms
        self._in_order = ThreadPoolExecutor(1)
        """Calls to the daemon, so that a cancellation never overtakes its prompt."""
        self._lock = threading.RLock()
        """For all below. It is held during a send, since the turn's events may come first."""
        self._updates = updates.Updates()
        self._after = 0
        self._is_following = False
        self._prompts: dict[int, Call] = {}
        self._cancelled: set[int] = set()
        self._requests: list[tuple[events.OpenRequest, int | None]] = []
        """The open ones, with the number of each one's request to the editor, once it is made."""

    def replay(self) -> None:
        with self._lock:
            stored = self._client.conversations.transcript(self._conversation.id)
            again = updates.Updates()
            for event in stored:
                if event.number > self._after:
                    self._take(event)
                else:  # the editor loads a session that it has open
                    self._send(*again.of(event))

    def follow(self) -> None:
        with self._lock:
            if not self._is_following:
                self._is_following = True
                self._ask()
                threading.Thread(target=self._follow, daemon=True).start()

    def tell(self, text: str) -> None:
        self._send(updates.notice(text))

    def prompt(self, call: Call) -> None:
        message = prompts.message_of(call.params.get("prompt"), self._folders)

        def send() -> None:
            with self._lock:
                turn = self._client.conversations.send(self._conversation.id, message)
                self._prompts[turn.number] = call
            self.follow()

        self._in_order.submit(call.failing()(send))

    def cancel(self, call: Call) -> None:
        def cancel() -> None:
            with self._lock:
                self._cancelled.update(self._prompts)
            answers.cancel(self._client, self._conversation.id, None)

        self._in_order.submit(call.failing()(cancel))

    def _follow(self) -> None:
        failure: AgentdError = removed(self._conversation)
        try:
            for event in self._client.conversations.events(
                self._conversation.id, after=self._after
            ):
                with self._lock:
                    if event.number > self._after:
                        self._take(event)
                        self._ask()
        except AgentdError as error:
            failure = error
        with self._lock:
            self._is_following = False  # the next prompt tries again
            while self._prompts:
                self._prompts.popitem()[1].fail(failure)

    def _take(self, event: events.AnyEvent) -> None:
        self._after = event.number
        if not (isinstance(event, events.UserMessage) and event.turn in self._prompts):
            self._send(*self._updates.of(event))
        for request, number in [each for each in self._requests if closes(event, each[0])]:
            self._requests.remove((request, number))
            if number is not None:
                self._peer.withdraw(number)
        match event:
            case events.PermissionRequest(automatic=False) | events.AgentQuestion():
                self._requests.append((event, None))
            case events.TurnEnded():
                self._turn_ended(event)

    def _turn_ended(self, event: events.TurnEnded) -> None:
        reason = _STOP_REASONS.get("cancelled" if event.turn in self._cancelled else event.reason)
        self._cancelled.discard(event.turn)
        failure = describing.failure(event, self._conversation.name)
        if (call := self._prompts.pop(event.turn, None)) and reason:
            call.answer({"stopReason": reason})
        elif call:
            call.fail(failure)
        elif not reason:
            self.tell(f"{failure.cause}; {failure.remedy}")

    def _ask(self) -> None:
        self._requests = [
            (request, self._pass_on(request) if number is None else number)
            for request, number in self._requests
        ]

    def _pass_on(self, request: events.OpenRequest) -> int:
        """Returns the number of the request to the editor, or 0 if none was made."""
        if isinstance(request, events.AgentQuestion) and not self._has_forms:
            self._answered(request, None)
            return 0
        method, params = updates.request_for(request)
        then = partial(self._answered, request)
        return self._peer.request(method, {"sessionId": self.id, **params}, then)

    def _answered(self, request: events.OpenRequest, result: object) -> None:
        if result is None and isinstance(request, events.AgentQuestion):
            self.tell(f"this editor shows no forms, so a question was declined: {request.text}")
        with suppress(RuntimeError):  # the editor has left, and we are exiting
            self._in_order.submit(self._give, updates.answer_to(request, result))

    def _give(self, answer: AnswerRequest) -> None:
        try:
            answers.give(self._client, self._conversation.id, answer)
        except AgentdError as error:
            self.tell(f"your answer was not taken: {error.cause}; {error.remedy}")
            if answer.decision != "deny":  # the editor will not ask again, and the turn must go on
                self._give(AnswerRequest(answer.id, "deny"))

    def _send(self, *changes: Json) -> None:
        for update in changes:
            self._peer.send(
                method="session/update", params={"sessionId": self.id, "update": update}
            )
