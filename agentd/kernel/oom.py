"""Steering the kernel's choice of what to kill when memory runs out."""

import os
from pathlib import Path

_SCORE = Path("/proc/self/oom_score_adj")


def can_bind() -> bool:
    """Whether a score that we set is also the lowest that the process can give itself later.

    That takes CAP_SYS_RESOURCE in the host's user namespace, and so does the lowest score of all.
    """
    before = _SCORE.read_text()
    try:
        _SCORE.write_text("-1000")
    except PermissionError:
        return False
    _SCORE.write_text(before)
    return True


def volunteer() -> None:
    """Have this process and its children killed before the daemon and the host's processes.

    The score is added to a process's size, in thousandths of the memory. If one person's session
    could shed a high score, everybody else's would be killed in its place, however small.
    """
    _SCORE.write_text("1000" if os.geteuid() != 0 or can_bind() else "100")
