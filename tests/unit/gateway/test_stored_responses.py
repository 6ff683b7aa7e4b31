"""Responses and interactions that the provider keeps, through the official SDKs."""

import json
import threading
from contextlib import suppress

import openai
import pytest
from google import genai

from agentd.gateway.messages import Spent
from tests.rig import web
from tests.unit.gateway.scripted import EVENTS, TOKEN, Brokered, sse

GPT, GEMINI = "gpt-5", "gemini-2.5-flash"
INPUT, OUTPUT, MOST = 100, 900, 5000


class Jobs:
    """A provider that keeps one background response, and a session's client of it."""

    def __init__(self, provider, client):
        self.provider, self.client = provider, client
        self.status = "in_progress"
        provider.reply = self._answer

    def _answer(self, connection, request):
        if self.status is None:
            connection.sendall(web.json_reply({"error": {"message": "gone"}}, "404 Not Found"))
            return
        if request.line.endswith("/cancel"):
            self.status = "cancelled"
        connection.sendall(web.json_reply(self.document()))

    def document(self):
        usage = {"usage": self.usage} if self.status in ("completed", "cancelled") else {}
        return {"id": "job_1", "model": self.model, "status": self.status} | usage

    def charged(self):
        spent = self.provider.session.await_total(Spent)
        return spent.calls, spent.output, spent.estimated


class Responses(Jobs):
    api, model = "openai", GPT

    @staticmethod
    def connect(url):
        return openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN, max_retries=0)

    @property
    def usage(self):
        return {"input_tokens": INPUT, "output_tokens": OUTPUT}

    def start(self):
        create = self.client.responses.create
        return create(model=GPT, input="hi", background=True, max_output_tokens=MOST).id

    def calls(self, client):
        return client.responses.retrieve, client.responses.cancel, client.responses.delete


class Interactions(Jobs):
    api, model = "gemini", GEMINI

    @staticmethod
    def connect(url):
        return genai.Client(api_key=TOKEN, http_options={"base_url": url})

    @property
    def usage(self):
        output = {"total_output_tokens": 200, "total_thought_tokens": OUTPUT - 200}
        return {"total_input_tokens": INPUT} | output

    def start(self):
        create, config = self.client.interactions.create, {"max_output_tokens": MOST}
        return create(model=GEMINI, input="hi", background=True, generation_config=config).id

    def calls(self, client):
        return client.interactions.get, client.interactions.cancel, client.interactions.delete


@pytest.fixture
def jobs(request, gateway, serve):
    provider = Brokered(gateway, serve, request.param.api)
    with request.param.connect(provider.url) as client:
        yield request.param(provider, client)
    with suppress(KeyError):  # The test has ended the session itself.
        gateway.dismiss(provider.session.id)


def code_of(call, *arguments, **options):
    with pytest.raises(Exception, match="agentd: ") as refused:  # Each SDK has its own classes.
        call(*arguments, **options)
    return refused.value.response.headers["x-agentd-error"]


def of(*kinds):
    return pytest.mark.parametrize("jobs", kinds, indirect=True)


@of(Responses, Interactions)
def test_a_background_response_is_charged_once_however_often_it_is_fetched(jobs):
    fetch, _, delete = jobs.calls(jobs.client)
    job = jobs.start()
    assert fetch(job).status == "in_progress" and jobs.provider.spent() == {}
    jobs.status = "completed"
    assert [fetch(job).status for _ in range(3)] == ["completed"] * 3
    delete(job)
    assert any(request.line.startswith("DELETE") for request in jobs.provider.requests)
    spent = jobs.provider.spent()[jobs.model]
    assert (spent.calls, spent.input, spent.output, spent.estimated) == (1, INPUT, OUTPUT, 0)
    rates = {GPT: (1.25, 10), GEMINI: (0.3, 2.5)}[jobs.model]
    assert spent.cost == pytest.approx((INPUT * rates[0] + OUTPUT * rates[1]) / 1e6)


@of(Responses, Interactions)
def test_a_session_can_cancel_past_its_budget_and_pays_for_what_was_used(gateway, jobs):
    job = jobs.start()
    gateway.ceilings[jobs.provider.session.id] = 0
    jobs.provider.session.change()
    assert jobs.calls(jobs.client)[1](job).status == "cancelled"
    assert jobs.charged() == (1, OUTPUT, 0)


@of(Responses, Interactions)
def test_another_session_with_the_same_key_cannot_fetch_cancel_or_delete_it(gateway, jobs):
    job = jobs.start()
    jobs.status = "completed"
    assert jobs.calls(jobs.client)[0](job).status == "completed"
    other = gateway.session(token=TOKEN, keys=[jobs.provider.key])
    with jobs.connect(f"http://127.0.0.1:{other.port}/p") as client:
        for call in jobs.calls(client):
            assert code_of(call, job) == "no_response"
    changes = [one.line for one in jobs.provider.requests if not one.line.startswith("GET")]
    assert len(changes) == 1


@of(Responses, Interactions)
def test_one_that_nobody_fetches_is_charged_by_its_usage_even_if_the_key_is_replaced(jobs):
    jobs.start()
    jobs.provider.session.change(keys=(jobs.provider.key.model_copy(update={"secret": "newer"}),))
    jobs.status = "completed"
    assert jobs.charged() == (1, OUTPUT, 0)
    poll = jobs.provider.requests[-1]
    assert poll.line.startswith("GET") and poll.line.endswith("s/job_1") and "newer" in poll.head


@of(Responses)
@pytest.mark.parametrize("loss", ["session", "key", "response"])
def test_one_whose_end_cannot_be_seen_is_charged_the_most_that_it_may_write(gateway, jobs, loss):
    jobs.start()
    match loss:
        case "session":
            gateway.dismiss(jobs.provider.session.id)
        case "key":
            jobs.provider.session.change(keys=())
        case "response":
            jobs.status = None
    assert jobs.charged() == (1, MOST, 1)


@of(Responses, Interactions)
def test_one_that_fails_before_it_writes_is_free(gateway, jobs):
    job = jobs.start()
    jobs.status = "failed"
    assert jobs.calls(jobs.client)[0](job).status == "failed"
    gateway.dismiss(jobs.provider.session.id)
    assert jobs.provider.spent() == {}


@of(Responses)
def test_a_background_stream_can_be_left_and_taken_up_again(jobs):
    provider, responses = jobs.provider, jobs.client.responses
    created = {"type": "response.created", "sequence_number": 0, "response": jobs.document()}

    def answer(connection, request):
        line = request.line
        if line.startswith("POST"):
            connection.sendall(EVENTS + sse(created))
            web.read_all(connection)
            left.set()
        elif "starting_after=0" in line and "stream=true" in line:
            done = jobs.document() | {"status": "completed", "usage": jobs.usage}
            connection.sendall(EVENTS + sse({"type": "response.completed", "response": done}))
        else:
            connection.sendall(web.json_reply(jobs.document()))

    provider.reply, left = answer, threading.Event()
    with responses.create(model=GPT, input="hi", background=True, stream=True) as stream:
        job = next(stream).response.id
    assert left.wait(60)
    [event] = responses.retrieve(job, stream=True, starting_after=0)
    assert event.type == "response.completed"
    assert jobs.charged() == (1, OUTPUT, 0)


@of(Interactions)
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_streamed_interaction_is_counted_with_its_thoughts_and_searches(jobs, is_whole):
    usage = jobs.usage | {"grounding_tool_count": [{"type": "google_search", "count": 3}]}
    done = jobs.document() | {"status": "completed", "usage": usage}
    events = [
        {"event_type": "interaction.created", "interaction": jobs.document()},
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "hello"}},
        {"event_type": "step.stop", "index": 0, "usage": usage},
        {"event_type": "interaction.completed", "interaction": done},
    ][: 3 + is_whole]
    jobs.provider.reply = sse(*events)
    stream = jobs.client.interactions.create(model=GEMINI, input="hi", stream=True)
    assert [event.event_type for event in stream] == [event["event_type"] for event in events]
    spent = jobs.provider.spent()[GEMINI]
    assert (spent.input, spent.output, spent.reasoning) == (INPUT, OUTPUT, OUTPUT - 200)
    assert spent.estimated == (not is_whole)
    # This model's searches cost $35 for 1,000 prompts.
    assert spent.cost == pytest.approx((INPUT * 0.3 + OUTPUT * 2.5) / 1e6 + 0.035)


@of(Interactions)
def test_an_interaction_cannot_use_the_agents_or_environments_of_the_keys_owner(jobs):
    jobs.status = "completed"
    for fields in ({"agent": "theirs"}, {"model": GEMINI, "environment": "theirs"}):
        assert code_of(jobs.client.interactions.create, input="hi", **fields) == "call_not_allowed"
    jobs.client.interactions.create(model=GEMINI, input="hi")
    assert [json.loads(request.body)["model"] for request in jobs.provider.requests] == [GEMINI]
