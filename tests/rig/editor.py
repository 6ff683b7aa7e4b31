"""An editor, as the Agent Client Protocol's own SDK makes one."""

import asyncio
import json
from contextlib import asynccontextmanager

import acp
from acp import schema

from tests.rig.daemon import TIMEOUT


class Editor:
    """The SDK drops an update that does not fit its schema, so a test sees only valid ones."""

    def __init__(self):
        self.agent = None
        self.updates = []
        self.asked = asyncio.Queue()
        """Each request's parameters, with a future for its answer."""

    async def session_update(self, session_id, update, **_):
        self.updates.append((session_id, json.loads(update.model_dump_json(exclude_none=True))))

    async def request_permission(self, session_id, tool_call, options, **_):
        kind = await self._ask((tool_call, options))
        (chosen,) = (option.option_id for option in options if option.kind == kind)
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        content = await self._ask((message, mode.requested_schema))
        return schema.AcceptElicitationResponse(action="accept", content=content)

    async def _ask(self, what):
        self.asked.put_nowait((what, answer := asyncio.get_running_loop().create_future()))
        return await answer

    async def new(self, cwd):
        return (await self.agent.new_session(cwd=str(cwd), mcp_servers=[])).session_id

    def prompt(self, session, text, *more):
        """A task, whose result is the reason for which the turn stopped."""

        async def turn():
            blocks = [schema.TextContentBlock(type="text", text=text), *more]
            return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason

        return asyncio.ensure_future(turn())

    def seen(self, session, kind):
        ours = (update for whose, update in self.updates if whose == session)
        return [update for update in ours if update["session_update"] == kind]

    def text(self, session, whose="agent_message"):
        return "".join(each["content"]["text"] for each in self.seen(session, f"{whose}_chunk"))

    async def reads(self, session, text):
        """Wait until the agent has said that."""
        while text not in self.text(session):
            await asyncio.sleep(0.02)


@asynccontextmanager
async def editing(argv, env, *, forms=False):
    editor = Editor()
    started = acp.spawn_agent_process(
        editor,
        *map(str, argv),
        env=env,
        cwd="/",
        transport_kwargs={"stderr": None},
        use_unstable_protocol=forms,
    )
    async with asyncio.timeout(2 * TIMEOUT), started as (editor.agent, _):
        form = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        able = schema.ClientCapabilities(elicitation=form if forms else None)
        editor.about = await editor.agent.initialize(protocol_version=1, client_capabilities=able)
        yield editor
