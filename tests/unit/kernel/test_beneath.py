"""In a folder that others can write, no link is followed and nothing blocks."""

import errno
import os
import subprocess
import sys
from random import Random

import pytest

from agentd.kernel import beneath, paths
from tests.rig.hosting import mounted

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


def outcome(folder, path, flags, resolve):
    try:
        with beneath.closing(beneath.openat2(folder, path, flags, resolve=resolve)) as opened:
            return beneath.path_of(opened)
    except OSError as error:
        return error.errno


def test_a_rename_elsewhere_does_not_fail_a_lookup_of_dot_dot(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "a").touch()
    loop = "import os; print(flush=True)\nwhile True: os.rename('a', 'b'); os.rename('b', 'a')"
    with (
        subprocess.Popen([sys.executable, "-c", loop], cwd=tmp_path, stdout=subprocess.PIPE) as mv,
        beneath.closing(os.open(tmp_path, os.O_PATH)) as top,
    ):
        mv.stdout.readline()
        found = {outcome(top, "d/../d", os.O_PATH, beneath.RESOLVE_BENEATH) for _ in range(5000)}
        mv.kill()
    assert found == {str(tmp_path / "d")}


def test_checking_each_mount_on_the_way_opens_what_the_kernel_would(tmp_path):
    (tmp_path / "m").mkdir()
    with mounted("tmpfs", tmp_path / "m") as inner:
        (inner / "d").mkdir()
        (inner / "f").touch()
        (tmp_path / "in").symlink_to("m/d")
        links = {"up": "..", "abs": inner, "loop": "../m/loop", "magic": "/proc/self/cwd"}
        for name, to in links.items():
            (inner / name).symlink_to(to)
        names, rng, entered = ["m", "m", "d", "f", "in", "..", ".", "", *links], Random(1), []
        modes = [0, beneath.RESOLVE_BENEATH, beneath.RESOLVE_NO_SYMLINKS]
        kinds = [os.O_PATH, os.O_PATH | os.O_NOFOLLOW, beneath.FOLDER, os.O_RDONLY]
        with beneath.closing(os.open(tmp_path, os.O_PATH)) as top:
            for _ in range(5000):
                path = rng.choice(["", "m/", f"{tmp_path}/"])
                path += "/".join(rng.choices(names, k=rng.randint(1, 4)))
                how = rng.choice(kinds), rng.choice(modes) | beneath.RESOLVE_NO_MAGICLINKS
                with beneath.checking_mounts(entered.append):
                    ours = outcome(top, path, *how)
                assert ours == outcome(top, path, *how), (path, how)
                if isinstance(ours, str) and how == (os.O_PATH, beneath.RESOLVE_NO_MAGICLINKS):
                    assert paths.real(tmp_path / path) == ours
        assert entered
