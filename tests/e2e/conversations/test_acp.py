"""`agentctl acp`, with the protocol's own SDK as the editor."""

import asyncio
import json

import pytest
from acp import RequestError, schema

from tests.rig.editor import editing
from tests.rig.scripted import Talk

WORK = """py:
think('hm')
update('plan', entries=[{'content': 'look', 'status': 'in_progress', 'priority': 'high'}])
update('usage_update', used=10, size=100, cost={'amount': 0.5, 'currency': 'USD'})
edit('a.txt', 'new')
say(run('echo out', ask=True) + run('echo out', ask=True) + run('touch no', ask=True))
say(choose('Which?', 'red', 'blue'))
"""


def editor_of(daemon, *options, **more):
    argv = daemon.command("acp", "-a", "scripted", *options, person="alice")
    return editing(argv, daemon.env, **more)


def test_an_editor_sees_a_turn_answers_it_and_loads_it_again(daemon, project):
    async def work():
        async with editor_of(daemon, forms=True) as editor:
            session = await editor.new(project.path)
            turn = editor.prompt(session, WORK)
            (call, options), answer = await editor.asked.get()
            assert call.raw_input == {"command": "echo out"} and "echo out" in options[1].name
            answer.set_result("allow_always")
            (call, _), answer = await editor.asked.get()
            assert call.title == "touch no"
            answer.set_result("reject_once")
            (message, form), answer = await editor.asked.get()
            assert message == "Which?" and form.properties["choice"].one_of[1].const == "blue"
            answer.set_result({"choice": "blue"})
            assert await turn == "end_turn"
            await editor.reads(session, 'out\nout\ndenied{"choice": "blue"}')
            while not editor.seen(session, "usage_update"):  # the SDK delivers it in a task
                await asyncio.sleep(0.02)

        assert editor.text(session, "agent_thought") == "hm"
        assert editor.text(session, "user_message") == ""
        assert editor.seen(session, "plan")[0]["entries"][0]["content"] == "look"
        assert editor.seen(session, "usage_update")[0]["cost"]["amount"] == 0.5
        calls = {each["tool_call_id"]: each for each in editor.seen(session, "tool_call_update")}
        edited, ran, _, denied = calls.values()
        assert edited["content"][0]["new_text"] == "new" and denied["status"] == "failed"
        assert (ran["status"], ran["content"][0]["content"]["text"]) == ("completed", "out\n")

        async with editor_of(daemon) as later:
            (listed,) = (await later.agent.list_sessions(cwd=str(project.path))).sessions
            assert listed.session_id == session
            await later.agent.load_session(cwd=listed.cwd, session_id=session, mcp_servers=[])
            await later.reads(session, editor.text(session))
            assert later.text(session, "user_message").strip() == WORK.strip()
            assert await later.prompt(session, "py: say(choose('Again?', 'a'))") == "end_turn"
            await later.reads(session, '"decline"')
            assert "question was declined: Again?" in later.text(session) and later.asked.empty()

    asyncio.run(work())
    assert [path.name for path in project.path.glob("[an]*")] == ["a.txt"]


def test_sessions_run_side_by_side_and_across_a_restart(daemon, project):
    talk = Talk(daemon, project)
    talk.send("py: say(run('echo joined', ask=True))")
    talk.request()

    async def work():
        async with editor_of(daemon, "-p", project.name) as editor:
            await editor.agent.load_session(cwd="/laptop", session_id=talk.id, mcp_servers=[])
            _, answer = await editor.asked.get()
            other = await editor.new("/laptop")
            slow = editor.prompt(other, "py: say('begun'); wait_for('never')")
            await editor.reads(other, "begun")
            daemon.restart()
            answer.set_result("allow_once")
            await editor.reads(talk.id, "joined")

            turn = editor.prompt(talk.id, "py: run('true', ask=True)")
            _, answer = await editor.asked.get()
            talk.answer("deny")  # from elsewhere, which takes the editor's dialog away
            assert await turn == "end_turn" and not slow.done()
            await asyncio.wait([answer])
            assert answer.cancelled()

            await editor.agent.cancel(session_id=other)
            assert await slow == "cancelled"

    asyncio.run(work())


def test_a_prompts_parts_arrive_and_errors_have_a_cause_and_a_remedy(daemon, project):
    text = schema.TextResourceContents(uri="file:///laptop/open.py", text="unsaved")
    parts = (
        schema.ImageContentBlock(type="image", data="aGk=", mime_type="image/png"),
        schema.EmbeddedResourceContentBlock(type="resource", resource=text),
        schema.ResourceContentBlock(type="resource_link", name="b", uri="file:///laptop/a%20b"),
    )

    async def work():
        async with editor_of(daemon) as editor:
            with pytest.raises(RequestError, match=r"/laptop does not exist.*-p NAME"):
                await editor.new("/laptop")
        async with editor_of(daemon, "-p", project.name) as editor:
            session = await editor.new("/laptop")
            await editor.prompt(session, "py: say(chr(0) + json.dumps(blocks) + chr(1)) #", *parts)
            await editor.reads(session, "\1")
            with pytest.raises(RequestError, match="ZeroDivisionError") as failure:
                await editor.prompt(session, "py: 1 / 0")
            assert failure.value.data["code"] == "turn_failed" and failure.value.data["remedy"]
            return json.loads(editor.text(session).rpartition("\0")[2].removesuffix("\1"))

    words, image, resource = asyncio.run(work())
    assert words["text"].endswith(f"# {project.path}/open.py {project.path}/a b")
    assert image["data"] == "aGk=" and resource["text"].endswith("open.py:\nunsaved")


def test_a_bad_line_is_refused_and_the_next_is_served(daemon):
    requests = (("session/fork", {}), ("session/new", {}), ("session/prompt", {"sessionId": "x"}))
    lines = [json.dumps({"id": name, "method": name, "params": given}) for name, given in requests]
    lines.append('{"id": NaN, "method": "initialize"}')

    said = daemon.ctl("acp", person="alice", input="\n".join(["{", "[]", *lines])).stdout

    codes = [json.loads(line)["error"]["code"] for line in said.splitlines()]
    assert sorted(codes) == [-32700, -32602, -32601, -32600, -32600, -32002]
