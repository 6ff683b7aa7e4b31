"""Taking the block out gives every byte back. An input is a prompt, a file and an edit."""

from agentd.protocol import markers

APART = b"\xff"
NONCE = "0f1e2d3c"
_STALE = markers.make("from another daemon", "0123abcd")

SEEDS = [
    b"Be brief.\n\nTest.\xff# Notes\n\nBe brief.\n\xffappended\n",
    b"one\r\ntwo\xff" + markers.BOM + b"# Notes\r\nno newline\xffTest.",
    _STALE + b"\xff```\n" + _STALE + b"```\n" + _STALE + b"\xff\n",
]
WORDS = [APART, markers.BOM, b"\r\n", b"```\n", b"~~~\n", *_STALE.splitlines(keepends=True)]


def check(data):
    if NONCE.encode() in data:  # It is drawn after the prompt and the file were written.
        return
    prompt, content, edit = [*data.split(APART, 2), b"", b""][:3]
    prompt = prompt.decode(errors="replace")
    block = markers.make(prompt, NONCE)
    leased = markers.insert(content, block)

    assert markers.says(block, prompt)
    assert markers.holds(leased, block)
    assert not markers.holds(content, block)
    assert markers.remove(content, block) == content
    assert markers.remove(leased, block) == content
    assert markers.remove(leased + edit, block) == content + edit
    assert markers.remove(edit + b"\n" + leased, block) == edit + b"\n" + content
    assert markers.remove(_as_crlf(leased), block) == _as_crlf(content)
    if b"<!-- agentd:begin" not in content:
        assert markers.remove_all(leased, [block]) == content
        assert markers.remove_all(leased, []) == content
    else:
        assert _is_subsequence(markers.remove_all(leased, [block]), content)

    typed = b"typed " + NONCE.encode() + edit.replace(b"\n", b"") + b"\n"
    lines = block.split(b"\n")
    at = 1 + len(edit) % (len(lines) - 2)
    edited = b"\n".join(lines[:at]) + b"\n" + typed + b"\n".join(lines[at:])
    assert markers.remove(edited + content, block) == typed + content


def _as_crlf(text):
    return text.replace(b"\n", b"\r\n")


def _is_subsequence(part, whole):
    rest = iter(whole)
    return all(byte in rest for byte in part)
