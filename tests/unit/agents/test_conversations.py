import os

import pytest

from agentd.agents.conversations import adopt, require
from agentd.errors import Conflict, Invalid, NotFound

ME = (os.getuid(), os.getgid())


@pytest.fixture
def earlier(tmp_path_factory):
    home = tmp_path_factory.mktemp("earlier")
    saved = home / ".claude/projects/-work"
    saved.mkdir(parents=True)
    for path in (saved / "wanted.jsonl", saved / "other.jsonl", home / ".claude/.credentials.json"):
        path.write_text(path.name)
    (saved / "link.jsonl").symlink_to(home / ".claude/.credentials.json")
    descriptor = os.open(home, os.O_RDONLY)
    yield descriptor
    os.close(descriptor)


def test_adopting_copies_one_conversation_and_nothing_else(tmp_path, folder, earlier, catalog):
    claude = catalog.get("claude")
    with pytest.raises(NotFound):
        require(claude, folder, "wanted")
    adopt(claude, "wanted", earlier, folder, ME)
    require(claude, folder, "wanted")
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["wanted.jsonl"]
    with pytest.raises(Conflict):
        adopt(claude, "wanted", earlier, folder, ME)


@pytest.mark.parametrize(
    ("agent", "conversation", "refusal"),
    [
        ("claude", "link", NotFound),
        ("claude", "*", Invalid),
        ("claude", "../../.credentials", Invalid),
        ("opencode", "ses_1", Invalid),
    ],
)
def test_adopting_is_no_way_to_copy_other_files(
    tmp_path, folder, earlier, catalog, agent, conversation, refusal
):
    with pytest.raises(refusal):
        adopt(catalog.get(agent), conversation, earlier, folder, ME)
    assert not list(tmp_path.iterdir())
