import os

import pytest

from agentd.agents.catalog import Catalog


@pytest.fixture
def folder(tmp_path):
    """`tmp_path` as a descriptor."""
    descriptor = os.open(tmp_path, os.O_RDONLY)
    yield descriptor
    os.close(descriptor)


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    return Catalog(tmp_path_factory.mktemp("no-overrides"))
