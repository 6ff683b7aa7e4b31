"""Counted claims on what we put into a project's folder.

manager   acquire, release, recover   journal   who holds what, and what may be on disk
blocks    the block in AGENTS.md      folders   empty folders to mount on
swap      replacing a file safely

The block's text is in `agentd.protocol.markers`.
"""

from agentd.projects.leases.journal import Journal, LeaseKind
from agentd.projects.leases.manager import Lease, LeaseManager

__all__ = ["Journal", "Lease", "LeaseKind", "LeaseManager"]
