"""Snapshots of a project's files and git history, and git worktrees.

The daemon itself uses `index`, `fast_check` and `worktrees`. Everything that reads a project's
files or the store runs confined, in `worker`, and needs only the standard library.
"""
