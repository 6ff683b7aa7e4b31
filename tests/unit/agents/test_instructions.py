import pytest

from agentd.agents.instructions import why_unread


@pytest.mark.parametrize(
    ("agent", "files", "args", "version", "reason"),
    [
        ("claude", {"AGENTS.md": 100}, [], "2.1.284", None),
        ("claude", {".claude/settings.json": 2}, [], "2.10.0", None),
        ("claude", {}, [], "2.1.99", "2.1.284"),
        ("claude", {}, [], None, "not known"),
        ("claude", {"CLAUDE.md": 0}, [], "2.1.358", "CLAUDE.md"),
        ("claude", {".claude/CLAUDE.md": 1}, [], "2.1.358", ".claude/CLAUDE.md"),
        ("claude", {"CLAUDE.local.md": 1}, [], "2.1.358", "CLAUDE.local.md"),
        ("claude", {}, ["--setting-sources=user"], "2.1.358", "--setting-sources"),
        ("codex", {"CLAUDE.md": 1}, [], None, None),
        ("codex", {"AGENTS.override.md": 1}, [], None, "AGENTS.override.md"),
        ("codex", {"AGENTS.md": 40_000}, [], None, "32768"),
        ("pi", {"AGENTS.override.md": 1}, [], None, "AGENTS.override.md"),
        ("gemini", {}, [], None, "does not read"),
    ],
)
def test_any_doubt_that_the_block_is_read_is_named(
    tmp_path, folder, catalog, agent, files, args, version, reason
):
    for name, size in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x" * size)
    found = why_unread(catalog.get(agent).instructions, folder, "prompt", args, version)
    assert found is None if reason is None else reason in found


def test_a_link_counts_as_a_file_that_may_hide_the_block(tmp_path, folder, catalog):
    (tmp_path / ".claude").symlink_to("/nowhere")
    assert why_unread(catalog.get("claude").instructions, folder, "prompt", [], "2.1.358")
