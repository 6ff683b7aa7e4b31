"""A daemon for one test file, and small file systems in scratch folders."""

import subprocess
from contextlib import contextmanager

from tests.conftest import _scratch
from tests.rig.daemon import Daemon


@contextmanager
def own_daemon(settings="", **options):
    with _scratch() as base:
        daemon = Daemon(base, settings, **options).start().add_people()
        try:
            yield daemon
        finally:
            daemon.close()


@contextmanager
def mounted(filesystem, path, options="defaults"):
    subprocess.run(["mount", "-t", filesystem, "-o", options, "none", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
