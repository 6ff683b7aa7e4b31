import difflib
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.client import describing
from agentd.console import markup
from agentd.console.rendering import render
from agentd.errors import Invalid
from agentd.protocol.transcript import FileEdit


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def links(self):
        return [each["href"] for _, each in self.tags if "href" in each]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        '<form class="request"><button>Allow once</button></form>',
        "[click](javascript:alert(1))",
        "a <b and Vec<T> & more",
        "setup.py and main.rs",
    ],
)
def test_what_is_not_markdown_stays_text(text):
    parsed = Parsed(markup.markdown(text))
    assert (parsed.tags, parsed.text.strip()) == ([("p", {})], text)


@pytest.mark.parametrize("target", ["/sign-out", "//example.org", "#link=x", "ssh://example.org"])
def test_a_link_leads_only_to_the_web(target):
    parsed = Parsed(markup.markdown(f"[there]({target})"))
    assert (parsed.links, parsed.text.strip()) == ([], "there")


def test_a_link_says_where_it_leads_and_tells_that_site_nothing():
    _, (_, link) = Parsed(markup.markdown('[a](https://example.org/?a&b "your bank")')).tags
    assert link["href"] == link["title"] == "https://example.org/?a&b"
    assert (link["target"], link["rel"]) == ("_blank", "noopener noreferrer nofollow")


def test_an_image_is_a_link_and_loads_nothing():
    parsed = Parsed(markup.markdown("![<b>chart](https://example.org/a.png)"))
    assert [tag for tag, _ in parsed.tags] == ["p", "a"]
    assert (parsed.links, parsed.text.strip()) == (["https://example.org/a.png"], "Image: <b>chart")


@pytest.mark.parametrize("mark", ["\u202e", "&#x202e;"])
def test_no_reply_can_reverse_its_text(mark):
    assert Parsed(markup.markdown(f"a{mark}b")).text.strip() == "a\\u202eb"


def test_windows_line_ends_change_nothing():
    text = "# Title\n\n```\ncode\n```\n| a |\n|---|\n| 1 |\n"
    assert markup.markdown(text.replace("\n", "\r\n")) == markup.markdown(text)


@pytest.mark.parametrize(
    ("piece", "times"), [("*<i>* ", markup.MAX_MARKDOWN), ("> ", 20), ("- ", 10)]
)
def test_a_reply_too_long_or_too_deep_to_render_is_shown_as_it_was_written(piece, times):
    text = f"{piece * times}the end"
    assert Parsed(markup.markdown(text)).text == text


@pytest.mark.parametrize(
    "text",
    [
        *(piece * (markup.MAX_MARKDOWN // len(piece)) for piece in ("![", "a\n", "http://a.b ")),
        "|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "a\n" * 10,
    ],
    ids=("brackets", "lines", "addresses", "cells"),
)
def test_a_reply_that_is_costly_to_parse_is_shown_as_it_was_written(text):
    parsed = Parsed(markup.markdown(text))
    assert (parsed.tags, parsed.text) == ([("p", {"class": "verbatim"})], text)


@pytest.mark.parametrize("text", ["a", "|a|b|\n|-|-|\n" + "|1|2|\n" * 500, "- **a** `b`\n" * 500])
def test_an_ordinary_reply_is_not_too_costly(text):
    assert "verbatim" not in markup.markdown(text)


def test_a_problem_shows_commands_as_code_and_the_rest_as_text():
    error = Invalid("bad", "`<b>` is no name", "see `agentctl top`")
    parsed = Parsed(render("problem.html", error=error))
    assert [tag for tag, _ in parsed.tags] == ["div", "strong", "code", "code"]
    assert parsed.text == "<b> is no name. See agentctl top."


def test_a_diff_tells_a_files_header_from_lines_that_look_like_one():
    patch = "diff --git a/q b/q\n--- a/q\n+++ b/q\n@@ -1 +1 @@\n--- old\n+++<b>\u200b\n same\n"
    for html in (markup.diff(patch), markup.markdown(f"```diff\n{patch}```")):
        parsed = Parsed(html)
        tones = [each.get("class", "") for tag, each in parsed.tags if tag == "span"]
        assert tones == ["file", "file", "file", "hunk", "removed", "added", ""]
        assert parsed.text == patch.replace("\u200b", "\\u200b")


def test_a_patch_is_cut_into_files_and_keeps_what_their_names_do_not_say():
    patch = (
        "diff --git a/a b/c b/a b/c\nindex 1..2 100644\n--- a/a b/c\n+++ b/a b/c\n"
        "@@ -1 +1 @@\n--- old\n+diff --git a/x b/x\n"
        "diff --git a/run b/run\nnew file mode 100755\nBinary files /dev/null and b/run differ\n"
    )
    assert markup.by_file(patch) == [
        ("a b/c", ["@@ -1 +1 @@", "--- old", "+diff --git a/x b/x"]),
        ("run", ["new file mode 100755", "Binary files /dev/null and b/run differ"]),
    ]
    assert markup.by_file("") == []


def test_advice_leads_to_a_page_where_the_console_has_one():
    shown = markup.with_code("`agentctl denials 0f`, `agentctl denials <b>`")
    link = '<a href="/sessions/0f/access">its Access tab</a>'
    assert shown == f"{link}, <code>agentctl denials &lt;b&gt;</code>"


@pytest.mark.parametrize(
    ("text", "lines", "edits"),
    [
        (
            'tool_name: "Bash"\ntool_input: {"command": "a \\"b\\"\\nwait: 1", "wait": 5}',
            ["Bash", 'command: a "b"', "  wait: 1", "wait: 5"],
            [],
        ),
        (
            'tool_name: "Edit"\n'
            'tool_input: {"file_path": "f", "old_string": "a\\n", "new_string": "a", "run": "a"}',
            ["Edit", "run: a"],
            [FileEdit("f", "a\n\n", "a\n")],
        ),
        ('permission: "bash"\npatterns: ["ls"]', ["bash", 'patterns: ["ls"]'], []),
        ("Which: 1\n 1. Red", ["Which: 1", " 1. Red"], []),
    ],
)
def test_a_terminal_agents_request_reads_as_a_conversations_and_loses_nothing(text, lines, edits):
    assert describing.reported(text) == (lines, edits)


@given(*[st.lists(st.sampled_from("abcdef"), max_size=30)] * 2)
def test_an_edit_is_an_ordinary_unified_diff(old, new):
    edit = FileEdit("file", "\n".join(old), "\n".join(new))
    assert [*describing.hunks(edit)] == [*difflib.unified_diff(old, new, lineterm="")][2:]


def test_an_edit_that_is_too_costly_to_match_still_shows_every_line():
    old, new = ([str(n * step % 127) for n in range(50_000)] for step in (1, 2))
    _, *lines = describing.hunks(FileEdit("file", "\n".join(old), "\n".join(new)))
    assert [line[1:] for line in lines if line[0] != "+"] == old
    assert [line[1:] for line in lines if line[0] != "-"] == new
