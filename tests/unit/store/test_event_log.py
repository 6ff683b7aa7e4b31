import subprocess
from contextlib import closing

import pytest

from agentd.store import events
from agentd.store.events import EventLog


def ids(log):
    found = [0]
    while page := log.read(found[-1]):
        found += [event.id for event in page]
    return found[1:]


def append(log, count, size=10):
    for _ in range(count):
        log.append(None, "x" * size)


def test_only_the_latest_events_are_kept(tmp_path):
    with closing(EventLog(tmp_path)) as log:
        append(log, 40, events.MAX_SIZE // 32)
        assert ids(log) == list(range(9, 41))


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1M", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_on_a_full_disk_events_are_still_served_and_no_id_is_used_twice(small_disk):
    with closing(EventLog(small_disk)) as log:
        append(log, 2)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**20))
        append(log, 3, 20_000)
        assert ids(log) == [1, 2, 3, 4, 5]
    (small_disk / "filler").unlink()
    with closing(EventLog(small_disk)) as log:
        append(log, 1)
        assert ids(log) == [1, 2, 6]


def test_a_damaged_log_starts_again_after_its_last_id(tmp_path):
    with closing(EventLog(tmp_path)) as log:
        append(log, 2)
    (tmp_path / events.FOLDER / "events.db").write_bytes(b"x" * 8192)
    with closing(EventLog(tmp_path)) as log:
        append(log, 1)
    with closing(EventLog(tmp_path)) as log:
        assert ids(log) == [3]
