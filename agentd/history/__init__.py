"""Snapshots of a project's files, and git worktrees.

Only `fast_check` reads a project itself. Everything else runs programs in a confined `Shell`.
"""
