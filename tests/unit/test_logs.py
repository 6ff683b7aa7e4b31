import structlog

from agentd import logs
from agentd.settings import Settings


def test_the_text_log_cannot_drive_a_terminal(capfd):
    logs.configure(Settings())
    try:
        structlog.get_logger().warning("refused", path="\x1b]0;title\x07")
    finally:
        structlog.reset_defaults()
    assert r"path=\x1b]0;title\x07" in capfd.readouterr().err
