"""Debian packages that are unpacked and not installed, so that no service or account appears."""

import subprocess

from tests.rig.clis import _cached


def unpacked(name):
    """The folder that holds the package's files."""

    def fetch(prefix):
        prefix.mkdir()
        download = ("apt-get", "download", "-qq", name)
        if subprocess.run(download, cwd=prefix, capture_output=True).returncode:
            _run("apt-get", "update", "-qq")  # the lists were missing, or out of date
            _run(*download, cwd=prefix)
        (package,) = prefix.glob("*.deb")
        _run("dpkg-deb", "--extract", package, prefix)
        package.unlink()

    return _cached(f"deb-{name}", fetch)


def _run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
