"""A daemon for one test file, and small file systems in scratch folders."""

import subprocess
from contextlib import contextmanager

from tests.rig.daemon import Daemon
from tests.rig.scratch import scratch_as_root


@contextmanager
def own_daemon(settings="", **options):
    with scratch_as_root() as base:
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
