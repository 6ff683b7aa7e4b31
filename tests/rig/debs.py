"""Debian packages that are unpacked and not installed, so that no service or account appears."""

import subprocess

from tests.rig.clis import _cached
from tests.rig.network import host_network


def unpacked(name):
    """The folder that holds the package's files."""

    def fetch(prefix):
        prefix.mkdir()
        with host_network():
            _run("apt-get", "update", "-qq")
            _run("apt-get", "download", "-qq", name, cwd=prefix)
        (package,) = prefix.glob("*.deb")
        _run("dpkg-deb", "--extract", package, prefix)
        package.unlink()

    return _cached(f"deb-{name}", fetch)


def _run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
