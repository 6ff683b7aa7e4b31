"""The providers' official SDKs, through a real gateway."""

import base64
import json
import threading
from functools import partial

import anthropic
import openai
import pytest
from google import genai

from agentd.gateway.messages import Ceiling, Price, Spent
from agentd.gateway.process.request_body import MAX_HELD
from tests.rig import web
from tests.unit.gateway.scripted import EVENTS, TOKEN, Brokered, sse

HELLO = [{"role": "user", "content": "hello"}]
SONNET = "claude-sonnet-4-5-20250929"
MONEY = Ceiling(amount=100, cause="it is spent", remedy="raise it")


@pytest.fixture
def claude(gateway, serve):
    provider = Brokered(gateway, serve, "anthropic")
    with anthropic.Anthropic(base_url=provider.url, api_key=TOKEN, max_retries=0) as client:
        yield provider, client


@pytest.fixture
def gpt(gateway, serve):
    provider = Brokered(gateway, serve, "openai")
    with openai.OpenAI(base_url=f"{provider.url}/v1", api_key=TOKEN, max_retries=0) as client:
        yield provider, client


@pytest.fixture
def gemini(gateway, serve):
    provider = Brokered(gateway, serve, "gemini")
    with genai.Client(api_key=TOKEN, http_options={"base_url": provider.url}) as client:
        yield provider, client


def message_start(**usage):
    message = {"id": "m", "type": "message", "role": "assistant", "model": SONNET, "content": []}
    return {"type": "message_start", "message": message | {"usage": usage}}


def chunk(text, finish_reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return {"id": "c", "model": "gpt-5-2025-08-07", "choices": [choice], "usage": None}


CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20_300, "total_tokens": 20_400}
CHAT_USAGE |= {"completion_tokens_details": {"reasoning_tokens": 20_290}}
USAGE_CHUNK = chunk("") | {"choices": [], "usage": CHAT_USAGE}


def test_a_compaction_is_counted_and_priced_with_the_message(claude):
    provider, client = claude
    turn = {"input_tokens": 400, "output_tokens": 70}
    compaction = {"type": "compaction", "input_tokens": 272_000, "output_tokens": 3100}
    usage = turn | {"iterations": [compaction, turn | {"type": "message"}]}
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    provider.reply = sse(message_start(**turn), delta, {"type": "message_stop"})
    with client.beta.messages.stream(model=SONNET, max_tokens=9, messages=HELLO) as stream:
        assert stream.get_final_message().usage.output_tokens == 70
    spent = provider.spent()[SONNET]
    assert (spent.input + spent.output, spent.calls, spent.estimated) == (275_570, 1, 0)
    # Only the compaction is over 200,000 tokens, and has the higher rates.
    assert spent.cost == pytest.approx((272_000 * 6 + 3100 * 22.5 + 400 * 3 + 70 * 15) / 1e6)


def test_an_overload_inside_a_stream_costs_nothing(claude):
    provider, client = claude
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.reply = sse(message_start(input_tokens=11_000, output_tokens=1), error)
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        list(client.messages.create(model=SONNET, max_tokens=9, messages=HELLO, stream=True))
    assert provider.spent() == {}


@pytest.mark.parametrize("code", ["rate_limit_exceeded", "server_is_overloaded"])
def test_a_rate_limit_inside_a_stream_costs_nothing_however_often_it_is_retried(gpt, code):
    provider, client = gpt
    response = {"id": "resp_1", "model": "gpt-5", "status": "in_progress", "usage": None}
    failed = response | {"status": "failed", "error": {"code": code, "message": "Try again"}}
    provider.reply = sse(
        {"type": "response.created", "response": response},
        {"type": "response.failed", "response": failed},
    )
    for _ in range(6):  # as Codex does
        *_, last = client.responses.create(model="gpt-5", input="x" * 45_000, stream=True)
        assert last.response.error.code == code
    assert len(provider.requests) == 6 and provider.spent() == {}


def test_decisions_are_counted(gpt, gemini):
    gpt[0].reply = {"model": "m", "answers": [], "usage": {"input_tokens": 70, "output_tokens": 2}}
    gemini[0].reply = {"answers": {}, "usage": {"total_input_tokens": 70, "total_output_tokens": 2}}
    gpt[1].decisions.create(model="m", input="hi", questions=[])
    gemini[1].decisions.create(model="m", input="hi", questions={})
    for provider, _ in (gpt, gemini):
        spent = provider.spent()["m"]
        assert (spent.input, spent.output, spent.estimated) == (70, 2, 0)


def test_600_embeddings_are_counted_by_their_usage_and_arrive_under_a_small_budget(gateway, gpt):
    provider, client = gpt
    gateway.ceilings[provider.session.id] = 2000
    provider.session.change()
    vector = base64.b64encode(bytes(3072 * 4)).decode()
    model, usage = "text-embedding-3-large", {"prompt_tokens": 1200, "total_tokens": 1200}
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(600)]
    provider.reply = {"object": "list", "data": data, "model": model, "usage": usage}
    assert len(client.embeddings.create(model=model, input=["a b"] * 600).data) == 600
    spent = provider.spent()[model]
    assert (spent.input, spent.output, spent.estimated) == (1200, 0, 0)
    assert spent.cost == pytest.approx(1200 * 0.13 / 1e6)


@pytest.mark.parametrize("length", [5, 2 * MAX_HELD])
@pytest.mark.parametrize(
    "options", [openai.omit, {"include_usage": False}, {"include_usage": True}]
)
def test_a_chat_stream_is_counted_and_shows_its_usage_only_if_asked(gpt, options, length):
    provider, client = gpt
    provider.reply = sse(chunk("hi"), chunk("", "stop"), USAGE_CHUNK) + b"data: [DONE]\n\n"
    messages = [{"role": "user", "content": "é}" + "x" * length}]
    create = partial(client.chat.completions.create, model="gpt-5", messages=messages)
    chunks = list(create(stream=True, stream_options=options))
    has_asked = options == {"include_usage": True}
    assert [len(one.choices) for one in chunks] == [1, 1] + [0] * has_asked
    sent = {"model": "gpt-5", "messages": messages, "stream": True}
    assert json.loads(provider.requests[0].body) == sent | {
        "stream_options": {"include_usage": True}
    }
    spent = provider.spent()["gpt-5-2025-08-07"]
    assert (spent.input + spent.output, spent.reasoning, spent.estimated) == (20_400, 20_290, 0)


def test_hanging_up_on_a_model_that_has_finished_does_not_hide_its_reasoning(gpt):
    provider, client = gpt
    gone = threading.Event()

    def answer(connection, _):
        connection.sendall(EVENTS + sse(chunk("hi", "stop")))
        gone.wait(60)
        provider.session.supervisor.settle()
        connection.sendall(sse(USAGE_CHUNK))

    provider.reply = answer
    with client.chat.completions.create(model="gpt-5", messages=HELLO, stream=True) as stream:
        assert next(stream).choices[0].finish_reason == "stop"
    gone.set()
    spent = provider.session.await_total(Spent)
    assert (spent.output, spent.estimated) == (20_300, 0)


def test_hanging_up_on_gemini_is_charged_some_output_as_an_estimate(gemini):
    provider, client = gemini
    event = {"candidates": [{"content": {"parts": [{"text": "word" * 50}]}}]}

    def answer(connection, _):
        connection.sendall(EVENTS + sse(event | {"usageMetadata": {"promptTokenCount": 900}}))
        web.read_all(connection)

    provider.reply = answer
    stream = client.models.generate_content_stream(model="gemini-2.5-flash", contents="hello")
    assert next(stream).text == "word" * 50
    stream.close()
    client.close()
    spent = provider.session.await_total(Spent)
    assert (spent.model, spent.input, spent.output) == ("gemini-2.5-flash", 900, 50)
    assert (spent.estimated, spent.priced) == (1, 1)


@pytest.mark.parametrize("usage", [{}, {"usageMetadata": {"promptTokenCount": 7}}])
def test_gemini_embeds_and_is_charged_no_output(gemini, usage):
    provider, client = gemini
    provider.reply = {"embeddings": [{"values": [0.5] * 3072}] * 2} | usage
    reply = client.models.embed_content(model="gemini-embedding-001", contents=["a", "b"])
    assert len(reply.embeddings) == 2
    [request] = provider.requests
    assert request.line.endswith("/models/gemini-embedding-001:batchEmbedContents")
    spent = provider.spent()["gemini-embedding-001"]
    counted = (7, 0) if usage else (len(request.body) // 4, 1)
    assert (spent.input, spent.estimated, spent.output) == (*counted, 0)


def test_counting_tokens_and_looking_up_models_is_free_even_past_the_budget(
    gateway, claude, gpt, gemini
):
    for provider, _ in (claude, gpt, gemini):
        provider.reply = {"input_tokens": 5, "totalTokens": 5, "id": "m", "name": "m", "data": []}
        gateway.ceilings[provider.session.id] = 0
        provider.session.change()
    assert claude[1].messages.count_tokens(model=SONNET, messages=HELLO).input_tokens == 5
    assert claude[1].models.retrieve("us.anthropic.claude-sonnet-4-5-20250929-v1:0").id == "m"
    assert gpt[1].responses.input_tokens.count(model="gpt-5", input="hi").input_tokens == 5
    assert gpt[1].models.retrieve("meta-llama/llama-3.3-70b-instruct:free").id == "m"
    assert gpt[1].models.retrieve("ft:gpt-4.1-2025-04-14:acme::B7x9").id == "m"
    assert claude[1].models.list(lifecycle=["active"]).data == []
    assert "lifecycle" in claude[0].requests[-1].line
    assert gpt[1].moderations.create(input="hi").id == "m"
    assert gemini[1].models.count_tokens(model="gemini-2.5-pro", contents="hi").total_tokens == 5
    assert gemini[1].models.get(model="gemini-2.5-pro").name == "m"
    assert [provider.spent() for provider, _ in (claude, gpt, gemini)] == [{}] * 3


@pytest.mark.parametrize("length", [5, 2 * MAX_HELD])
def test_under_a_budget_in_money_a_model_with_no_price_is_not_called(claude, length):
    provider, client = claude
    provider.reply = message_start(input_tokens=9, output_tokens=1)["message"] | {"model": "new"}
    messages = [{"role": "user", "content": "x" * length}]
    create = partial(client.beta.messages.create, max_tokens=9, messages=messages)
    create(model="new")
    assert (provider.spent()["new"].calls, provider.spent()["new"].priced) == (1, 0)
    provider.session.change(cost_ceiling=MONEY)
    for models in ({"model": "new"}, {"model": SONNET, "fallbacks": [{"model": "new"}]}):
        with pytest.raises(anthropic.APIStatusError, match=r"prices\.\\?'new") as refused:
            create(**models)
        assert (refused.value.status_code, refused.value.body["error"]["type"]) == (
            402,
            "unknown_price",
        )
    assert [request.body.endswith(b"}") for request in provider.requests].count(True) == 1
    create(model=SONNET)
    assert (provider.spent()["new"].calls, provider.spent()["new"].priced) == (2, 1)


@pytest.fixture
def own_prices(gateway):
    free = Price(input=0, output=0, cached=0, cache_write=0)
    prices = {"free": free, "own": free.model_copy(update={"input": 7})}
    gateway.configure(gateway.settings.model_copy(update={"prices": prices}))
    yield
    gateway.configure(gateway.settings)


def test_a_routers_fallback_does_not_run_at_the_price_of_a_free_model(own_prices, gpt):
    provider, client = gpt
    provider.session.change(cost_ceiling=MONEY)

    def cost_of(served, *fallbacks):
        usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
        provider.reply = {"model": served, "choices": [], "usage": usage}
        body = {"models": fallbacks}
        client.chat.completions.create(model="free", messages=HELLO, extra_body=body)
        return provider.spent()[served].cost

    assert cost_of("free-0807", "gpt-4o") == 0
    assert cost_of("gpt-4o", "gpt-4o") == cost_of("gpt-4o-2024-08-06", "openai/gpt-4o") == 2.5
    assert cost_of("own-0807", "gpt-4o", "own") == 7
    with pytest.raises(openai.APIStatusError, match="'new' is unknown"):
        cost_of("new", "new")


def test_a_session_cannot_tell_a_router_where_to_send_the_key(gpt):
    provider, client = gpt
    names = (
        *("Helicone-Target-Url", "Helicone-OpenAI-Api-Base", "Helicone-Fallbacks"),
        *("x-portkey-custom-host", "x-portkey-config", "x-portkey-provider"),
        *("x-portkey-azure-resource-name", "X-Forwarded-Host", "Forwarded", "X-Original-URL"),
    )
    headers = dict.fromkeys(names, "elsewhere.example.org") | {"x-title": "kept"}
    client.moderations.create(input="hi", extra_headers=headers)
    [request] = provider.requests
    assert "x-title: kept" in request.head and "elsewhere" not in request.head
