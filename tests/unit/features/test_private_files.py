import json

import pytest

from agentd.features.workspace import private_files

PATH = ".cursor/mcp.json"


def compose(theirs):
    wanted, notices = {PATH: {"servers": {"agentd": 1}}}, []
    return private_files.composed(wanted, {PATH: theirs}.get, notices), notices


@pytest.mark.parametrize("lead", [b"", b"\xef\xbb\xbf"])
def test_ours_is_merged_into_the_projects_json(lead):
    files, notices = compose(lead + b'{"servers":\r\n{"theirs": 2}}')
    assert json.loads(files[PATH]) == {"servers": {"theirs": 2, "agentd": 1}} and not notices


@pytest.mark.parametrize(
    "theirs", [b'// why\n{"a": 1}', b'{"a": ', b"[]", b"\xe9", b"[" * 99999], ids=len
)
def test_json_that_cannot_be_parsed_is_never_treated_as_empty(theirs):
    files, (notice,) = compose(theirs)
    assert files == {} and PATH in notice
