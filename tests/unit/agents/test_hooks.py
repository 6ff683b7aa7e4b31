import os
import subprocess

import pytest

from agentd.agents import hooks
from agentd.agents.profile import Hook, Reports


def fire(tmp_path, hook, payload, *more):
    argv = ["sh", "-c", hooks.script(str(tmp_path)), "hook", hook, *more]
    done = subprocess.run(argv, input=payload, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_a_hook_leaves_its_report_and_rings(tmp_path, folder):
    wakeup = hooks.open_wakeup(folder)
    fire(tmp_path, "finished", b'{"session_id": "abc-1", "last_assistant_message": "done"}')
    assert os.read(wakeup, 10)
    os.close(wakeup)
    [report] = hooks.read_reports(folder, [])
    assert report.hook is Hook.FINISHED
    assert (report.conversation(Reports()), report.text(Reports().reply)) == ("abc-1", "done")


def test_a_hook_does_not_wait_for_a_supervisor_that_is_down(tmp_path, folder):
    os.close(hooks.open_wakeup(folder))
    fire(tmp_path, "prompted", b"{}")
    assert [report.hook for report in hooks.read_reports(folder, [])] == [Hook.PROMPTED]


@pytest.mark.parametrize(
    "payload",
    [b"[]", b"\xff", b"[" * 9000, b'{"session_id": "--flag"}', b'{"session_id": "../*"}'],
)
def test_a_forged_report_names_no_conversation(tmp_path, folder, payload):
    fire(tmp_path, "started", payload)
    [report] = hooks.read_reports(folder, [])
    assert report.conversation(Reports()) is None


def test_links_and_fifos_in_place_of_reports_are_not_read(tmp_path, folder):
    (tmp_path / "elsewhere").write_text('{"session_id": "secret"}')
    (tmp_path / ".hook-started").symlink_to("elsewhere")
    (tmp_path / hooks.WAKEUP).symlink_to("elsewhere")
    os.mkfifo(tmp_path / ".hook-finished")
    assert not any(report.fields for report in hooks.read_reports(folder, []))
    assert hooks.open_wakeup(folder) is None


def test_a_report_of_a_side_conversation_can_be_dropped(tmp_path, folder):
    pattern = "[{,].transcript_path.:null"
    quoting = rb'{"session_id":"main","prompt":"{\"transcript_path\":null}"}'
    fire(tmp_path, "finished", quoting, pattern)
    fire(tmp_path, "finished", b'{"session_id":"side","transcript_path":null}', pattern)
    [report] = hooks.read_reports(folder, [])
    assert report.conversation(Reports()) == "main"


def test_a_deeply_nested_request_does_not_grow_when_it_is_shown(tmp_path, folder):
    nested = "[" * 500 + "0," * 5000 + "0" + "]" * 500
    fire(tmp_path, "asking", f'{{"tool_input": {nested}}}'.encode())
    [report] = hooks.read_reports(folder, [])
    assert len(nested) < len(report.request(Reports())) < 2 * len(nested)
