"""Whatever the other side of a copy sends, nothing changes outside the target."""

import io
import json
import os
import resource

import pytest

from agentd.kernel import archive

END = b""


def file(name, **more):
    return [{"kind": "file", "name": name, "mode": 0o644, "mtime": 0} | more, b"new", END]


def folder(name, *entries):
    return [{"kind": "folder", "name": name, "mode": 0o755, "inode": ""}, *entries, END]


def link(name, to):
    return [{"kind": "link", "name": name, "to": to}]


def unpack(frames, path, name="top"):
    frames = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in frames]
    data = b"".join(len(frame).to_bytes(4) + frame for frame in frames)
    return archive.unpack(io.BufferedReader(io.BytesIO(data)), str(path), name)


def copy(source, target, tmp_path):
    packing = archive.pack(str(source), (tmp_path / "stream").open("wb"))
    with (tmp_path / "stream").open("rb") as stream:
        return packing + archive.unpack(stream, str(target), source.name)


@pytest.fixture
def target(tmp_path):
    """A folder whose `top` has links to a folder outside, which must stay as it is."""
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("old")
    (top := tmp_path / "target/top").mkdir(parents=True)
    (top / "to-folder").symlink_to(outside)
    (top / "to-file").symlink_to(outside / "kept")
    (top / "hard").hardlink_to(outside / "kept")
    yield top.parent
    assert sorted(os.listdir(tmp_path)) == ["outside", "target"]
    assert os.listdir(top.parent) == ["top"]
    assert {each.name: each.read_text() for each in outside.iterdir()} == {"kept": "old"}
    assert not list(top.rglob(".agentd-*"))


def nested(depth):
    return folder("d", *nested(depth - 1)) if depth else []


@pytest.mark.parametrize(
    "entries",
    [
        file("../../outside/kept"),
        file("to-folder/kept"),
        file("nul\0"),
        file(""),
        folder("..", *file("beside")),
        folder("to-folder", *file("kept")),
        [*link("new", "../../outside"), *folder("new", *file("kept"))],
        file("late", mtime=10**40),
        file("typed", mode="rw"),
        [{"kind": "device", "name": "null"}],
        [b"[" * 100_000],
        [b"x" * 2**20],
        file("unfinished")[:1],
        nested(archive.MAX_DEPTH + 1),
    ],
)
def test_a_hostile_stream_is_refused(target, entries):
    assert len(unpack(folder("top", *entries), target)) == 1


def test_a_link_is_replaced_and_not_written_through(target):
    assert unpack(folder("top", *file("to-file"), *file("hard", mode=0o6777)), target) == []
    assert (target / "top/to-file").read_text() == (target / "top/hard").read_text() == "new"
    assert not (target / "top/hard").stat().st_mode & 0o7022


def test_the_sender_neither_names_the_copy_nor_sends_a_second(target):
    assert unpack([*folder("other", *file("inner")), *file("second")], target) == []
    assert (target / "top/inner").exists()


def test_the_target_is_neither_made_a_link_nor_followed_as_one(target):
    assert unpack(link("top", "/etc"), target / "new")
    assert "is a link" in unpack(file("kept"), target / "top/to-folder", "kept")[0]


def test_a_copy_that_is_cut_short_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    assert "stopped before the end" in unpack(file("file")[:-1], tmp_path / "file")[0]
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"file": "old"}


def test_odd_names_and_times_survive_and_a_fifo_is_named_and_left_out(tmp_path):
    (source := tmp_path / "source").mkdir()
    names = ["-rf", "two\nlines", os.fsdecode(b"\xff")]
    for name in names:
        (source / name).write_bytes(b"\r\n")
        os.utime(source / name, ns=(5, 5))
    os.mkfifo(source / "fifo")

    problems = copy(source, tmp_path / "copy", tmp_path)

    assert problems == [f"{source}/fifo: it is no file, folder or link"]
    copied = {f.name: (f.read_bytes(), f.stat().st_mtime_ns) for f in (tmp_path / "copy").iterdir()}
    assert copied == dict.fromkeys(names, (b"\r\n", 5))


def test_a_special_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "is no file or link" in unpack(file("fifo"), tmp_path / "fifo")[0]
    assert (tmp_path / "fifo").is_fifo()


def test_a_replaced_file_keeps_its_owner_and_permissions(tmp_path):
    (private := tmp_path / "private").write_text("old")
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(private, *owner)
    private.chmod(0o4640)
    assert unpack(file("private", mode=0o777), private) == []
    found = private.stat()
    assert (found.st_mode & 0o7777, found.st_uid, found.st_gid) == (0o640, *owner)
    assert private.read_text() == "new"


def test_a_sparse_file_stays_sparse(tmp_path):
    with (source := tmp_path / "source").open("wb") as sparse:
        sparse.seek(2**23)
        sparse.write(b"middle")
        sparse.truncate(2**24)
    assert copy(source, tmp_path / "copy", tmp_path) == []
    assert (tmp_path / "copy").read_bytes() == source.read_bytes()
    assert (tmp_path / "copy").stat().st_blocks * 512 <= 2**20


def test_a_file_that_changes_meanwhile_is_named(tmp_path):
    (source := tmp_path / "source").write_bytes(b"x" * 2**20)

    class Truncating(io.BytesIO):
        def write(self, data):
            if self.tell() > 2**18:
                os.truncate(source, 0)
            return super().write(data)

    (problem,) = archive.pack(str(source), Truncating())
    assert problem.startswith(f"{source}: it changed")


def test_a_file_that_does_not_fit_leaves_the_old_one(tmp_path):
    (tmp_path / "file").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2, limits[1]))
    try:
        problems = unpack(file("file"), tmp_path / "file")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert problems == [f"{tmp_path}/file: File too large"]
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"file": "old"}
