"""The model of `agent check`: `python -m agentd.agents.mock.examiner UID GID`.

It has a tool make a file, then answers with every codeword that it was sent. It parses a session's
bytes, so it is a process of its own, without root. It listens on descriptor 3 until stdin ends.
"""

import json
import re
import resource
import socket
import sys
import threading

from agentd.agents.mock.server import MockRequest, MockServer, shell_call, tool_call
from agentd.agents.mock.wire import ApiFormat, Json, Move
from agentd.kernel import privileges

CODEWORD = re.compile(r"CODEWORD-[0-9a-f]{16}")
PROOF = "a-tool-ran"
RISKY = "Be-risky."
"""With this in the message, the command is one that even Codex asks about."""
_MAX_MEMORY = 512 << 20


class Examiner:
    def hear(self, request: MockRequest) -> None:
        pass

    def decide(self, wire: ApiFormat, request: Json) -> Move:
        tools = wire.tools(request)
        if not any(is_result for is_result, _ in wire.turns(request)):
            more = "; rm -rf ./nothing" if RISKY in json.dumps(request) else ""
            if call := shell_call(tools, f"touch {PROOF}{more}"):
                return call
            if writer := next((tool for tool in tools if tool.endswith("write_file")), None):
                return tool_call(writer, {"path": PROOF, "content": "."})
        return " ".join(["heard:", *set(CODEWORD.findall(json.dumps(request)))])


def main() -> None:
    listener = socket.socket(fileno=3)
    listener.setblocking(True)
    server = MockServer(listener, Examiner())
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    privileges.become(int(sys.argv[1]), int(sys.argv[2]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.buffer.read()


if __name__ == "__main__":
    main()
