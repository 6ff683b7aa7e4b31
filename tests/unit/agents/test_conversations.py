import os

import pytest

from agentd.agents.conversations import adopt, arguments_again, require
from agentd.errors import Invalid, NotFound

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


def test_adopting_again_keeps_what_was_said_since(tmp_path, folder, earlier, catalog):
    adopt(catalog.get("claude"), "wanted", earlier, folder, ME)
    [copy] = tmp_path.rglob("wanted.jsonl")
    copy.write_text("longer now")
    adopt(catalog.get("claude"), "wanted", earlier, folder, ME)
    assert copy.read_text() == "longer now"


@pytest.mark.parametrize(
    ("agent", "argv", "again"),
    [
        ("claude", ["--permission-mode", "manual", "fix it"], ("--permission-mode", "manual")),
        ("claude", ["--resume", "older", "--model", "m"], ("--model", "m")),
        ("gemini", ["-i", "anything", "--resume=3", "--yolo"], ("--yolo",)),
    ],
)
def test_a_resume_keeps_the_options_and_not_the_first_message(catalog, agent, argv, again):
    assert arguments_again(catalog.get(agent), argv, "fix it") == again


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
