import json
import os
import resource
import signal
from dataclasses import replace
from datetime import timedelta

import pytest

from agentd.errors import Unavailable
from agentd.store.audit import PRUNED, AuditLog, ChainRecord


def reopen(folder, max_bytes=2**20):
    return AuditLog(folder, max_bytes, timedelta(days=30))


def problems(log, expected=None):
    return log.verify(log.head, expected).problems


@pytest.fixture
def log(tmp_path):
    made = reopen(tmp_path)
    for number in range(1, 6):
        made.append("session.start", "ann", "bob", {"n": number, "text": "\x1b[2J\u202e"})
    return made


@pytest.fixture
def file(tmp_path, log):
    return tmp_path / "000000000001.jsonl"


def test_an_untouched_log_verifies_across_restarts(tmp_path, log, file):
    again = reopen(tmp_path)
    again.append("session.stop", "ann")
    assert (again.verify(again.head).records, problems(again, log.head)) == (6, [])
    assert [record.number for record in again.newest_first()] == [6, 5, 4, 3, 2, 1]
    assert file.read_text().replace("\n", "").isprintable()
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("tamper", "finding"),
    [
        (lambda lines: [lines[0].replace("ann", "eve"), *lines[1:]], "record 1 was edited"),
        (lambda lines: lines[:1] + lines[3:], "records 2 to 3 are missing"),
        (lambda lines: lines[1:], "record 1 is missing"),
        (lambda lines: lines[:3], "records 4 to 5 are missing"),
        (lambda lines: [], "records 1 to 5 are missing"),
        (lambda lines: [*lines[:4], lines[4][:50]], "line 5 is not a record"),
        (lambda lines: [lines[0], *lines], "record 1 does not follow"),
    ],
)
def test_tampering_is_found_and_later_records_do_not_cover_it(tmp_path, log, file, tamper, finding):
    file.write_text("".join(tamper(file.read_text().splitlines(keepends=True))))
    assert finding in " ".join(problems(log))
    again = reopen(tmp_path)
    again.append("session.stop", "ann")
    assert finding in " ".join(problems(again))


def test_cutting_the_end_and_deleting_the_head_is_found(tmp_path, log, file):
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:3]))
    (tmp_path / "head").unlink()
    assert "the head was lost" in problems(reopen(tmp_path))[0]


def test_a_log_that_root_rewrote_whole_is_found_only_by_a_mark_kept_elsewhere(tmp_path, log, file):
    *kept, last = file.read_bytes().splitlines(keepends=True)
    forged, head = replace(ChainRecord(**json.loads(last)), actor="eve").sealed()
    file.write_bytes(b"".join([*kept, forged]))
    (tmp_path / "head").write_text(str(head))
    again = reopen(tmp_path)
    assert problems(again) == []
    assert "rewritten" in problems(again, expected=log.head)[0]


def test_the_log_stays_within_its_size_and_still_verifies(tmp_path):
    log = reopen(tmp_path, max_bytes=32_000)
    for _ in range(1000):
        log.append("session.start", "ann")
    files = sorted(tmp_path.glob("*.jsonl"))
    assert sum(path.stat().st_size for path in files) < 33_000
    assert problems(log) == []
    files[0].unlink()
    assert "missing" in problems(log)[0]


def test_old_records_are_removed_on_the_record(tmp_path, file):
    os.utime(file, (0, 0))
    log = reopen(tmp_path)
    log.append("session.stop", "ann")
    assert [record.action for record in log.newest_first()] == ["session.stop", PRUNED]
    assert problems(log) == []


def test_a_record_that_does_not_fit_is_refused_whole(log, file):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(Unavailable, match="nothing was done"):
            log.append("session.start", "ann")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    log.append("session.start", "ann")
    assert (log.head.number, problems(log)) == (6, [])
