"""`with database:` blocks, one inside another."""

import sqlite3
from contextlib import closing, suppress

import pytest

from agentd.store.database import Database


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "db")) as database:
        database.execute("CREATE TABLE words (word)")
        yield database


@pytest.fixture
def committed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        yield lambda: [word for (word,) in other.execute("SELECT word FROM words")]


def write(database, word, effects=None):
    with database:
        database.execute("INSERT INTO words VALUES (?)", (word,))
    if effects is not None:
        database.on_commit(lambda: effects.append(word))


def test_only_the_outermost_block_commits(database, committed):
    effects = []
    write(database, "alone", effects)
    with database:
        write(database, "inner", effects)
        assert committed() == effects == ["alone"]
    assert committed() == effects == ["alone", "inner"]


def test_a_block_that_raises_undoes_the_blocks_inside_it_and_no_others(database, committed):
    effects = []
    with database:
        write(database, "before", effects)
        with suppress(KeyError), database:
            write(database, "undone", effects)
            raise KeyError
        write(database, "after", effects)
    with suppress(KeyError), database:
        write(database, "undone too", effects)
        raise KeyError
    assert committed() == effects == ["before", "after"]


def test_nothing_is_committed_once_a_full_disk_has_ended_the_transaction(database, committed):
    database.execute("PRAGMA max_page_count = 8")
    with pytest.raises(sqlite3.OperationalError, match="rolled the transaction back"), database:
        write(database, "before")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            write(database, "x" * 2**20)
        write(database, "after")
    write(database, "later")
    assert committed() == ["later"]
