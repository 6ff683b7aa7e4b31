"""The conversation host: holds agents' pipes, as tmux holds ptys, and makes events of their bytes.

It has a uid of its own, no files and no network, and it outlives the supervisor.
"""
