"""The marked block, as pure functions on bytes.

The block goes first in the file. There it survives an agent that reads only the first 32 KB, it
needs no newline added to the person's text, and it is out of the way of those who append.

clean.awk, which hides the block from git, repeats `remove`. A test holds the two together.
"""

import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence

BOM = b"\xef\xbb\xbf"

_BEGIN = b"<!-- agentd:begin %s (here while agents run; write outside this block) -->"
_END = b"<!-- agentd:end %s -->"
_ANY_BEGIN = re.compile(rb"<!-- agentd:begin ([0-9a-f]{8})-([0-9a-f]{8}) .*-->")
_FENCE = re.compile(rb" {0,3}(```|~~~)")


def make(prompt: str, nonce: str) -> bytes:
    """A block. With the nonce no prompt can hold its markers; the checksum shows it unedited."""
    body = [_bare(line) for line in _lines(prompt.encode().removeprefix(BOM).rstrip())]
    label = nonce.encode() + b"-" + _checksum(body)
    return b"\n".join([_BEGIN % label, *body, _END % label, b""])


def says(block: bytes, prompt: str) -> bool:
    """Whether `block` was made from this prompt."""
    return _lines(block)[1:-1] == _lines(make(prompt, ""))[1:-1]


def insert(content: bytes, block: bytes) -> bytes:
    """`content` with the block in front, in the line endings of its first line."""
    text = content.removeprefix(BOM)
    if text.partition(b"\n")[0].endswith(b"\r"):
        block = block.replace(b"\n", b"\r\n")
    return content[: len(content) - len(text)] + block + text


def holds(content: bytes, block: bytes) -> bool:
    """Whether all of the block is there, whatever has become of its line endings."""
    return block in b"".join(_bare(line) + b"\n" for line in _lines(content))


def remove(content: bytes, block: bytes) -> bytes:
    """`content` without the block's own lines. What someone wrote between the markers stays."""
    lines = _lines(content)
    bare = [_bare(line) for line in lines]
    ours = [_bare(line) for line in _lines(block)]
    begin, end = _find_markers(bare, ours[0], ours[-1])
    lead = b""
    if begin is not None:
        # What precedes the marker on its line, a BOM above all, is not ours.
        lead, bare[begin] = bare[begin].removesuffix(ours[0]), ours[0]
    for index in _our_lines(bare, ours, begin, end):
        lines[index] = lead if index == begin else b""
    return b"".join(lines)


def remove_all(content: bytes, known: Iterable[bytes]) -> bytes:
    """`content` without the blocks that we know of, and without stale ones."""
    for block in known:
        content = remove(content, block)
    return _remove_stale(content)


def _remove_stale(content: bytes) -> bytes:
    """Drop blocks that no journal knows, if they are unedited and not quoted as code."""
    text = content.removeprefix(BOM)
    lines = _lines(text)
    bare = [_bare(line) for line in lines]
    last_seen = {line: index for index, line in enumerate(bare)}
    kept = [content[: len(content) - len(text)]]
    fence = None
    index = 0
    while index < len(lines):
        if fence is None and (begin := _ANY_BEGIN.fullmatch(bare[index])):
            # Each end marker is looked for once, so that a file full of markers stays cheap.
            closing = _END % b"-".join(begin.groups())
            if last_seen.pop(closing, 0) > index:
                end = bare.index(closing, index)
                if _checksum(bare[index + 1 : end]) != begin[2]:
                    kept += lines[index : end + 1]
                index = end + 1
                continue
        if (mark := _FENCE.match(bare[index])) and fence in (None, mark[1]):
            fence = None if fence else mark[1]
        kept.append(lines[index])
        index += 1
    return b"".join(kept)


def _find_markers(
    bare: Sequence[bytes], first: bytes, last: bytes
) -> tuple[int | None, int | None]:
    """The closest pair of markers or, failing that, one that stands alone."""
    begin = lone_begin = lone_end = None
    for index, line in enumerate(bare):
        if line.endswith(first):
            begin = index
            if lone_begin is None and line.removeprefix(BOM) == first:
                lone_begin = index
        elif line == last:
            if begin is not None:
                return begin, index
            lone_end = index
    return (lone_begin, None) if lone_begin is not None else (None, lone_end)


def _our_lines(
    bare: Sequence[bytes], ours: Sequence[bytes], begin: int | None, end: int | None
) -> set[int]:
    """Match inwards from each marker, then pick what is left of ours from the middle."""
    found = set()
    top, bottom = begin or 0, len(bare) - 1 if end is None else end
    head, tail = 0, len(ours) - 1
    while begin is not None and top <= bottom and head <= tail and bare[top] == ours[head]:
        found.add(top)
        top, head = top + 1, head + 1
    while end is not None and top <= bottom and head <= tail and bare[bottom] == ours[tail]:
        found.add(bottom)
        bottom, tail = bottom - 1, tail - 1
    if begin is not None and end is not None:
        missing = Counter(ours[head : tail + 1])
        for index in range(top, bottom + 1):
            if missing[bare[index]] > 0:
                missing[bare[index]] -= 1
                found.add(index)
    return found


def _lines(content: bytes) -> list[bytes]:
    """Split at LF alone, as git and awk do; `splitlines` would split at a lone CR too."""
    return io.BytesIO(content).readlines()


def _bare(line: bytes) -> bytes:
    return line.rstrip(b" \t\r\n")


def _checksum(body: Sequence[bytes]) -> bytes:
    return hashlib.sha256(b"\n".join(body)).hexdigest()[:8].encode()
