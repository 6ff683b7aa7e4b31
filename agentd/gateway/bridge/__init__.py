"""The bridge: each session's MCP server.

It is a process of its own, without root, because the SDK is larger than all the rest of the
gateway. The supervisor imports only `tools`, `messages` and `client`.
"""
