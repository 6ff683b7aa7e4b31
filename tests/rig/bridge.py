"""Calling the bridge from inside a session, with curl, and making Crews to call."""

import json
import shlex

from agentd.protocol.projects import AddProject, Kind, Role
from tests.rig.daemon import Project, unique
from tests.rig.provider import _directive, call

POST = (
    "curl -sS --max-time 120 -H 'Content-Type: application/json'"
    " -H 'Accept: application/json, text/event-stream' $AGENTD_MCP_URL"
)


def request(shell, method, params=None):
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}})
    answer = shell.run(f"printf %s {shlex.quote(message)} | {POST} --data-binary @-")
    assert answer.startswith("{") and "result" in json.loads(answer), answer
    return json.loads(answer)["result"]


def offered(shell):
    return {tool["name"] for tool in request(shell, "tools/list")["tools"]}


def _call(shell, tool, arguments, *, fails):
    result = request(shell, "tools/call", {"name": tool, "arguments": arguments})
    assert result["isError"] is fails, result
    return result["content"][0]["text"]


def use(shell, tool, /, **arguments):
    return _call(shell, tool, arguments, fails=False)


def refusal(shell, tool, /, **arguments):
    return _call(shell, tool, arguments, fails=True)


def call_from(agent, tool, /, **arguments):
    """The directive with which the mock model calls a tool. Some do so from JavaScript."""
    if agent == "opencode@2":
        return call("execute", code=f"return await tools.agentd.{tool}({json.dumps(arguments)})")
    if agent != "codex":
        return call(tool, **arguments)
    return _directive(
        "call", "exec", f"text(await tools.mcp__agentd__{tool}({json.dumps(arguments)}))"
    )


def add_crew(daemon, owner, files=None, *, readers=()):
    crew = Project(unique("crew"), daemon.folder(owner, files))
    projects = daemon.client().projects
    projects.add(AddProject(crew.name, str(crew.path), owner, kind=Kind.CREW))
    for person in readers:
        projects.share(crew.name, person, Role.READER)
    return crew
