import os

import pytest

from agentd.kernel.beneath import FOLDER, closing
from agentd.projects.prompt_files import expand, is_only_text

GLOBS = ["skills/*/SKILL.md", "skills/*/.mcp.json", "commands/**/*.md"]
RUNS = "Now: !`date`\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("Call `panic!` and see hooks: they run.\n", True),
        ("---\nname: a\ndescription: >\n  Long.\ntags:\n- b\n---\nhooks: no\n", True),
        (RUNS, False),
        ("```!\ndate\n```\n", False),
        ("---\nname: a\nallowed-tools: Bash\n---\n", False),
        ("---\nhooks:\n  Stop: []\n---\n", False),
        ('---\nname: a\n"allowed\\x2dtools": Bash\n---\n', False),
        ('---\n  "\\x68ooks": {}\n---\n', False),
        ("---\nmetadata: &a\n  x: y\n<<: *a\n---\n", False),
        ("---\nsomething-new: true\n---\n", False),
        ("---\n# Ours.\n\nname: é\nmetadata:\n  a: b\n---\nFix $ARGUMENTS, `now`!", True),
        ("---\n#\u2028name: x\n allowed-tools  : Bash\n description: d\n---\n", False),
        *((f"---\n#{odd}name: x\n ? hooks\n---\n", False) for odd in "\u2028\u2029\x85\f\v\x1c"),
        ('---\nname: a\r"\\x68ooks": {}\n---\n', False),
        ("---\nname: a\n hooks  : {}\n---\n", False),
        ("---name: a\n ? hooks\n---\n", False),
        ("---\n---\nhooks: {}\n---\n", False),
        ("---\nname: a\n---\xa0\nhooks: {}\n---\n", False),
        ("\xa0---\nhooks: {}\n---\n", False),
        ("Now: !$ARGUMENTS`date`", False),
        ("Now: $1!`date`", False),
    ],
)
def test_only_a_prompt_that_is_known_to_be_harmless_is_text(text, expected, start, ending):
    assert is_only_text(start + text.replace("\n", ending)) is expected


def expanded(folder, files, names=GLOBS):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    with closing(os.open(folder, FOLDER)) as root:
        return set(expand(root, names)) - set(GLOBS)


def test_globs_follow_links_and_find_what_has_powers(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/linked").symlink_to("../elsewhere")
    (tmp_path / "skills/away").symlink_to("/tmp")
    plain = {"skills/a/SKILL.md": "Hello.", "skills/a/notes.md": RUNS, "commands/a.md": "Hello."}
    found = {"skills/b/skill.md": RUNS, "skills/a/.mcp.json": "{}", "commands/x/y/z.md": RUNS}
    files = plain | found | {"elsewhere/SKILL.md": RUNS}
    assert expanded(tmp_path, files) == {*found, "skills/linked/SKILL.md", "skills/away"}


def test_a_folder_that_is_too_large_to_search_needs_trust_as_a_whole(tmp_path):
    assert expanded(tmp_path, {f"commands/{n}.md": "" for n in range(2001)}) == {"commands"}


def test_so_does_one_that_lies_too_deep(tmp_path):
    (found,) = expanded(tmp_path, {f"commands/{'a/' * 50}b.md": "Hello."})
    assert f"commands/{'a/' * 50}".startswith(found)


def test_a_start_folder_whose_name_looks_like_a_glob_hides_nothing(tmp_path):
    files = {"a*[b]/SYSTEM.md": "Hello.", "a*[b]/skills/c/SKILL.md": RUNS}
    names = ["a*[b]/SYSTEM.md", "a*[b]/skills/*/SKILL.md"]
    assert expanded(tmp_path, files, names) >= set(files)
