import pytest

from agentd.agents.escape import as_plain_text, cleaned, for_pasting
from agentd.errors import Invalid


@pytest.mark.parametrize("text", ["!ls", "/clear", " \n/clear", "\u200b!ls", "\u3164/x", "exit"])
def test_what_the_cli_would_obey_is_escaped(catalog, text):
    assert as_plain_text(catalog.get("claude").typing, text) == "\\" + text


@pytest.mark.parametrize("text", ["a; -n #{pid}", "漢字/x", "see\n/etc", "exit early"])
def test_other_text_is_unchanged(catalog, text):
    assert for_pasting(as_plain_text(catalog.get("claude").typing, cleaned(text))) == text


def test_a_file_saved_with_a_bom_and_crlf_is_the_same_message():
    assert cleaned("\ufeffone\r\n\ttwo\r\n") == "one\n\ttwo"


@pytest.mark.parametrize("text", ["a\x1b[201~\r!ls", "a\x03", "\x9b", "\udc80", "", " \u200b\n"])
def test_keys_and_empty_messages_are_refused(text):
    with pytest.raises(Invalid):
        cleaned(text)


@pytest.mark.parametrize("text", ["read @src", "C:\\", "use $skill"])
def test_a_last_word_that_would_take_the_enter_is_closed(text):
    assert for_pasting(text) == text + " "
