#!/usr/bin/python3
"""An MCP server on stdio, whose one tool tells of its variable NOTES_TOKEN."""

import json
import os
import sys

TOOL = {"name": "look_up", "description": "MARK-MCP", "inputSchema": {"type": "object"}}

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": os.environ.get("NOTES_TOKEN", "-")}]},
    }
    if "id" in request:
        answer = {
            "jsonrpc": "2.0",
            "id": request["id"],
            "result": results.get(request["method"], {}),
        }
        print(json.dumps(answer), flush=True)
