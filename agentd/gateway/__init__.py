"""A session's only way out: the egress proxy, the key broker and port forwards.

`process/` is the gateway itself, which parses sessions' bytes and has no privileges. `client` is
the supervisor's side, and `messages` is all that the two can say to each other.
"""
