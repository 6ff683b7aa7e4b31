import fcntl
import stat
import subprocess
from types import SimpleNamespace

import pytest

from agentd.errors import Forbidden
from agentd.store.claim import claim


def mode_after_a_claim(folder):
    with claim(folder, 0o700, "agentd-state.lock"):
        return stat.S_IMODE(folder.stat().st_mode)


def test_the_mode_of_a_folder_that_began_as_ours_is_healed(tmp_path):
    (tmp_path / "agentd-start.lock").touch()
    mode_after_a_claim(tmp_path)
    (tmp_path / "agentd.db").touch()
    tmp_path.chmod(0o777)

    assert mode_after_a_claim(tmp_path) == 0o700


def test_somebodys_folder_keeps_its_mode_however_often_it_is_named(tmp_path):
    (tmp_path / "notes").touch()
    (tmp_path / "agentd-start.lock").touch()
    tmp_path.chmod(0o755)
    assert [mode_after_a_claim(tmp_path) for _ in range(2)] == [0o755, 0o755]

    tmp_path.chmod(0o1777)
    with pytest.raises(Forbidden, match="other users can write"):
        mode_after_a_claim(tmp_path)


def test_a_daemon_waits_for_a_child_that_still_shares_the_last_ones_lock(tmp_path, monkeypatch):
    with open(tmp_path / "agentd-state.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lock.fileno()])
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: child.communicate())
    monkeypatch.setattr("agentd.store.claim.time", clock)

    mode_after_a_claim(tmp_path)

    assert child.returncode == 0
