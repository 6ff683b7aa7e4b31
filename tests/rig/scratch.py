"""Scratch folders for the tests that need root."""

import os

import pytest

from tests.rig.daemon import scratch_folder


def scratch_as_root():
    if os.geteuid() != 0:
        pytest.skip("it takes root to run sessions as several uids")
    return scratch_folder()
