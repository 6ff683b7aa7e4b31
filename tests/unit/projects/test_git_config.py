import subprocess

import pytest

from agentd.projects import git_config
from agentd.projects.held.config import from_listing


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff[Core]\r\n\tHooksPath = a b  # c\r\n\tbare\r\n",
        '[core] hooksPath = "a # \\"b\\\\" ; c',
        "[core]\n# hookspath = no\nhookspath = a\\\nb\\tc\nhookspath=\n",
        '[branch "a\u2028hookspath=b\\"]"]\nremote = c\x0chookspath=d\n',
        '[includeIf "gitdir:~/A/"]\npath = " a "\n[a.B]\nc = "[core]"\n',
    ],
)
def test_a_config_is_read_as_git_reads_it(text):
    listing = subprocess.check_output(["git", "config", "-f-", "-lz"], input=text.encode())
    assert git_config.parse(text.encode()) == from_listing(listing)
