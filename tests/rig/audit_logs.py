"""Audit logs with records of any time, as a daemon would have written them then."""

from agentd.store.audit import ChainRecord, Mark, as_time


def write_log(folder, entries, file_size=32 * 2**20):
    """Each entry is (time, actor, action, details). Returns the files."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    head, files, size = Mark(), {}, file_size
    for number, (time, actor, action, details) in enumerate(entries, 1):
        if size >= file_size:
            lines, size = files.setdefault(folder / f"{number:012}.jsonl", []), 0
        record = ChainRecord(number, as_time(time), actor, None, action, details, head.hash)
        line, head = record.sealed()
        lines.append(line)
        size += len(line)
    for path, lines in files.items():
        path.write_bytes(b"".join(lines))
    (folder / "head").write_text(str(head))
    return list(files)
