#!/usr/bin/python3
"""An MCP server on stdio, with one tool."""

import json
import sys

TOOL = {"name": "mark_mcp", "description": "For a test.", "inputSchema": {"type": "object"}}

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
