"""In a folder that others can write, no link is followed and nothing blocks."""

import errno
import os

import pytest

from agentd.kernel import beneath

ME = os.geteuid(), os.getegid()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside").write_text("precious")
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to("../outside")
    (inner / "up").symlink_to("..")
    (inner / "long").write_text("12345")
    os.mkfifo(inner / "fifo")
    with beneath.closing(os.open(inner, beneath.FOLDER)) as descriptor:
        yield descriptor


@pytest.mark.parametrize(
    ("path", "number"),
    [
        ("link", errno.ELOOP),
        ("up/outside", errno.ELOOP),
        ("../outside", errno.EXDEV),
        ("fifo", errno.EINVAL),
        ("long", errno.EFBIG),
    ],
)
def test_reading_refuses(folder, path, number):
    assert beneath.read_file(folder, "long", 5) == b"12345"
    with pytest.raises(OSError) as refusal:
        beneath.read_file(folder, path, 4)
    assert refusal.value.errno == number


def test_writing_replaces_a_link_and_not_what_it_leads_to(folder, tmp_path):
    before = set(os.listdir(folder))
    with pytest.raises(FileExistsError):
        beneath.write_file(folder, "link", b"new", ME, replace=False)
    with pytest.raises(OSError, match="symbolic links"):
        beneath.make_folders(folder, "up/new", ME)

    beneath.write_file(folder, "link", b"new", ME)

    assert (tmp_path / "outside").read_text() == "precious"
    assert beneath.read_file(folder, "link", 9) == b"new"
    assert set(os.listdir(folder)) == before
