"""A session's only way out: the egress proxy, the key broker and port forwards.

`process/` is the gateway itself, which parses sessions' bytes and has no privileges. `link` is the
supervisor's end of the line to it, and `messages` is all that the two can say to each other.
"""
