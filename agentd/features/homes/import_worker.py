"""The confined process that writes an import into a home. It needs only the standard library.

A `HomeImport` comes on standard input, and a `Report` goes out. It follows no link in the home.
"""

import errno
import hashlib
import json
import os
import posixpath
import stat
import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from agentd.features.homes.merging import SettingsMerge, carry_over, has_keys, merge_lines
from agentd.kernel.beneath import (
    FOLDER,
    closing,
    draft_name,
    make_folders,
    openat2,
    read_file,
    read_handle,
)
from agentd.protocol import settings_files, wire
from agentd.protocol.home_import import (
    MAX_BYTES,
    MAX_FILE,
    MAX_FILES,
    REPLACED,
    HomeImport,
    ImportedFile,
    ImportFile,
)

RECORD = "record.json"

_MAX_INPUT = 2 * MAX_BYTES
_MAX_NAMED = 8
_CHANGED = "it was changed in a session"


@dataclass(frozen=True)
class Written:
    """In fingerprints."""

    path: str
    result: str
    merged_into: str | None
    """None if nothing of the earlier content is left."""


@dataclass(frozen=True)
class Report:
    files: tuple[ImportedFile, ...] = ()
    written: tuple[Written, ...] = ()
    refusal: str = ""


@dataclass(frozen=True)
class _Earlier:
    """A file as it was last imported. Content that is never merged is kept as its fingerprint."""

    source: str
    file: ImportFile


def fingerprint(content: bytes | None, keys: Sequence[str] = (), *, is_link: bool = False) -> str:
    """Of the part of a file that `home changes` watches."""
    with suppress(ValueError, RecursionError):
        if keys and content and isinstance(settings := json.loads(content), dict):
            content = settings_files.chosen_text(settings, keys).encode() or None
    if content is None:
        return ""
    return ("link " if is_link else "") + hashlib.sha256(content).hexdigest()


@dataclass
class _Importer:
    home: int
    request: HomeImport
    watched: Mapping[str, Sequence[str]]
    record: dict[str, _Earlier]
    written: list[Written] = field(default_factory=list)
    aside: str = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"

    def run(self) -> Report:
        request = self.request
        left = (*request.spare, *(file.path for file in request.files))
        spared = {path.rstrip("/") for path in left}
        gone = [
            replace(each.file, content="", withheld=())
            for each in self.record.values()
            if each.source == request.source and each.file.part in request.parts
            if not _is_among(each.file.path, spared)
        ]
        done = [self._try(file, is_gone=True) for file in gone]
        done = [each for each in done if each.state != "unchanged"]
        done += [self._try(file, is_gone=False) for file in request.files]
        stay = (self.record.keys() & request.spare) - {each.path for each in done}
        for path in filter(self._has, sorted(stay)):
            done.append(ImportedFile(path, self.record[path].file.part, "unchanged"))
        return Report(tuple(done), tuple(self.written))

    def _has(self, path: str) -> bool:
        with suppress(OSError):
            return self._read(path)[0] is not None
        return False

    def _try(self, file: ImportFile, *, is_gone: bool) -> ImportedFile:
        try:
            done = self._bring(file, None if is_gone else b64decode(file.content))
        except OSError as error:
            cause = "a link is in the way" if error.errno == errno.ELOOP else error.strerror
            return ImportedFile(file.path, file.part, "failed", cause or "")
        except (ValueError, RecursionError) as error:
            cause = f"it cannot be merged with the file in the home: {error}"
            return ImportedFile(file.path, file.part, "failed", cause[:200])
        if is_gone:
            del self.record[file.path]
        return done

    def _bring(self, file: ImportFile, outside: bytes | None) -> ImportedFile:
        inside, mode = self._read(file.path)
        earlier = self.record.get(file.path)
        base = b64decode(earlier.file.content) if earlier else None
        overwrites = _is_among(file.path, {path.rstrip("/") for path in self.request.overwrite})
        is_merged = file.kind in ("settings", "lines")
        if earlier and earlier.file.kind != file.kind and is_merged:
            base = None
        if inside is not None and stat.S_ISLNK(mode) and is_merged:
            raise OSError(errno.ELOOP, file.path)

        kept, loses = "", overwrites
        if inside is None and base is not None and not overwrites:
            result, kept = None, "it was removed in a session" if outside is not None else ""
        elif file.kind == "settings":
            outside = _with_withheld(file, base, outside)
            result, kept = _merge_settings(file, base, inside, outside, overwrites=overwrites)
            loses |= inside != base and settings_files.has_comments(file.path, inside or b"")
        elif file.kind == "lines":
            result = merge_lines(b"" if overwrites else base or b"", inside or b"", outside or b"")
        elif overwrites or inside in (None, outside) or fingerprint(inside).encode() == base:
            result = outside
        else:
            result, kept = inside, _CHANGED

        was_executable, executable = bool(mode & stat.S_IXUSR), file.executable
        if earlier and stat.S_ISREG(mode) and not overwrites:
            executable = was_executable if executable == earlier.file.executable else executable
        has_mode = not (is_merged or kept or file.kind == "link" or result is None)
        is_changed = result != inside or (has_mode and executable != was_executable)
        if is_changed and not self.request.dry_run:
            if loses and inside is not None:
                _write(self.home, f"{REPLACED}/{self.aside}/{file.path}", inside)
            self._put(replace(file, executable=executable), result)
            keys = self.watched.get(file.path, ())
            merged_into = fingerprint(inside, keys) if is_merged else None
            now = fingerprint(result, keys, is_link=file.kind == "link")
            self.written.append(Written(file.path, now, merged_into))
        if outside is not None:
            remembered = b64encode(outside if is_merged else fingerprint(outside).encode()).decode()
            self.record[file.path] = _Earlier(
                self.request.source, replace(file, content=remembered)
            )

        state: Literal["added", "updated", "removed", "unchanged", "kept"]
        if is_changed:
            state = "added" if inside is None else "removed" if result is None else "updated"
        else:
            state = "kept" if kept else "unchanged"
        return ImportedFile(file.path, file.part, state, kept, _retained(file, result))

    def _read(self, path: str) -> tuple[bytes | None, int]:
        """A file's content or a link's target, and its mode."""
        folder, name = posixpath.split(path)
        try:
            # In a session, openat2 cannot return a handle on a link.
            with closing(openat2(self.home, folder or ".", FOLDER)) as parent:
                handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        except FileNotFoundError:
            return None, 0
        with closing(handle):
            if stat.S_ISLNK(mode := os.fstat(handle).st_mode):
                return os.readlink(b"", dir_fd=handle), mode
            return read_handle(handle, MAX_FILE), mode

    def _put(self, file: ImportFile, content: bytes | None) -> None:
        if content is None:
            folder, name = posixpath.split(file.path)
            with closing(openat2(self.home, folder or ".", FOLDER)) as parent:
                os.unlink(name, dir_fd=parent)
        else:
            mode = None if file.kind == "link" else 0o700 if file.executable else 0o600
            _write(self.home, file.path, content, mode)


def _write(top: int, path: str, content: bytes, mode: int | None = 0o600) -> None:
    """Put a file in place at once. With no mode, it is a link to `content`."""
    (folder, name), draft = posixpath.split(path), draft_name()
    with closing(make_folders(top, folder, (os.getuid(), os.getgid()))) as parent:
        try:
            if mode is None:
                os.symlink(content, draft, dir_fd=parent)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, mode, dir_fd=parent), "wb") as file:
                    file.write(content)
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)


def _with_withheld(file: ImportFile, base: bytes | None, outside: bytes | None) -> bytes | None:
    if not (base and outside and file.withheld):
        return outside
    before, settings = (settings_files.parse(file.path, text) for text in (base, outside))
    for keys in file.withheld:
        carry_over(before, settings, keys)
    return settings_files.render(file.path, settings)


def _retained(file: ImportFile, content: bytes | None) -> tuple[tuple[str, ...], ...]:
    settings = settings_files.parse(file.path, content) if content and file.withheld else {}
    return tuple(keys for keys in file.withheld if has_keys(settings, keys))


def _merge_settings(
    file: ImportFile,
    base: bytes | None,
    inside: bytes | None,
    outside: bytes | None,
    *,
    overwrites: bool,
) -> tuple[bytes | None, str]:
    """The result, as one side wrote it if that can be, and what was kept."""
    if inside in (None, base):
        return outside, ""
    texts = base, inside, outside
    try:
        before, ours, theirs = (settings_files.parse(file.path, text or b"") for text in texts)
    except ValueError:
        if overwrites:
            return outside, ""
        raise
    merger = SettingsMerge(file.sets)
    merged = ours | theirs if overwrites else merger.merge(before, ours, theirs)
    kept = merger.kept and f"a session's value stays for {', '.join(merger.kept[:_MAX_NAMED])}"
    if merged not in (ours, theirs):
        return settings_files.render(file.path, merged), (kept or "")[:400]
    return inside if merged == ours else outside, (kept or "")[:400]


def _is_among(path: str, tops: set[str]) -> bool:
    while path and path not in tops:
        path = posixpath.dirname(path)
    return bool(path) or "." in tops


def _read_request() -> HomeImport:
    content = sys.stdin.buffer.read(_MAX_INPUT + 1)
    if len(content) > _MAX_INPUT:
        raise ValueError(f"it is over {_MAX_INPUT} bytes")
    request = wire.decode(HomeImport, json.loads(content))
    if len(request.files) > MAX_FILES:
        raise ValueError(f"it has over {MAX_FILES} files")
    for file in request.files:
        if {"", ".", ".."} & set(file.path.split("/")):
            raise ValueError(f"{file.path[:200]!r} is not a plain path within the home")
    return request


def _answer(record_folder: int, watched: Mapping[str, Sequence[str]]) -> Report:
    try:
        request = _read_request()
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        return Report(refusal=f"the import cannot be read: {error}")
    record: dict[str, _Earlier] = {}
    with suppress(FileNotFoundError, ValueError):  # without it, whatever differs is kept
        stored = json.loads(read_file(record_folder, RECORD, _MAX_INPUT))
        record = wire.decode(dict[str, _Earlier], stored)
    with closing(os.open(os.environ["HOME"], FOLDER)) as home:
        report = _Importer(home, request, watched, record).run()
    if not request.dry_run:
        _write(record_folder, RECORD, json.dumps(wire.encode(record)).encode())
    return report


def main(record_folder: str) -> None:
    with closing(os.open(record_folder, FOLDER)) as folder:
        print(json.dumps(wire.encode(_answer(folder, json.loads(sys.argv[1])))))
