"""Two questions for git itself. They are run confined, and without the repository's settings."""

import os
import re
from collections.abc import Iterable

_GIT = ("git", "--literal-pathspecs")

# A size that differs from the index's makes git call a file modified without reading it, so
# without asking our filter. Entering the same blob again forgets the size and stages nothing.
_FORGET_SIZE = """
path=$1; shift
"$@" check-attr filter -- "$path" || exit
case $("$@" ls-files --stage -t -- "$path") in "H "*" 0	"*) ;; *) exit 0 ;; esac
case $("$@" ls-files -v -- "$path") in "H "*) ;; *) exit 0 ;; esac
case $("$@" ls-files --stage -- "$path") in *" e69de29bb2d1d6434b8b29ae775ad8c2e48c5391 "*)
    "$@" cat-file -e "HEAD:$path" 2>/dev/null || exit 0 ;; # only intended to be added
esac
for attempt in 1 2 3 4 5 6 7 8 9 10; do
    "$@" ls-files --stage -z -- "$path" | "$@" update-index -z --index-info && exit
    sleep 0.1 # somebody holds index.lock
done
"""


def forget_size(path: str) -> tuple[str, ...]:
    """A command to run when a block has come or gone. `has_own_filter` reads its output."""
    return ("/bin/sh", "-c", _FORGET_SIZE, "sh", path, *_GIT)


def has_own_filter(output: bytes) -> bool:
    """A repository's filter (LFS, encryption) outranks ours, and would commit the block."""
    found = re.search(rb": filter: (.*)\n", output)
    return found is not None and found[1] not in (b"unspecified", b"agentd-block")


def list_tracked(paths: Iterable[str]) -> tuple[str, ...]:
    return (*_GIT, "ls-files", "-z", "--debug", "--", *paths)


def sizes(output: bytes) -> dict[str, int]:
    """From `list_tracked`: each file's size as the index has it, or 0 if it has forgotten."""
    found = {}
    path, *records = output.split(b"\0")
    for record in records:  # the last file's details, and then the next one's path
        _, _, rest = record.partition(b"  size: ")
        size, _, rest = rest.partition(b"\t")
        if size.isdigit():
            found[os.fsdecode(path)] = int(size)
        path = rest.partition(b"\n")[2]
    return found
