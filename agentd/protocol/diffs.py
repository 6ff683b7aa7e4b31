"""The diff that a person reads before they accept a change."""

import difflib

MAX_LINES_COMPARED = 1000


def unified(before: str, after: str, old_label: str, new_label: str) -> str:
    """Every difference shows, as only LF ends a line: a shell takes CR for part of one."""
    old, new = _lines(before), _lines(after)
    if max(len(old), len(new)) > MAX_LINES_COMPARED:  # comparing takes quadratic time
        lines = ["@@ the whole new file @@", *(f"+{line}" for line in new)]
    else:
        lines = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    text = "\n".join([f"--- {old_label}", f"+++ {new_label}", *lines])
    return text.encode(errors="backslashreplace").decode()


def _lines(text: str) -> list[str]:
    *lines, rest = text.split("\n")
    return [*lines, f"{rest}\n\\ No newline at end of file"] if rest else lines
