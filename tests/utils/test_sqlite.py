import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from flexhall.errors import FlexhallError, InputError
from flexhall.utils.sqlite import SqliteConnection, SqliteSchema

SCHEMA_V1 = SqliteSchema("ledger", 7, [["CREATE TABLE items (name TEXT)"]])
SCHEMA_V2 = replace(
    SCHEMA_V1,
    migrations=[*SCHEMA_V1.migrations, ["ALTER TABLE items ADD COLUMN size INTEGER DEFAULT 3"]],
)


@pytest.fixture
def connection(tmp_path):
    with closing(SqliteConnection(tmp_path / "test.db", SCHEMA_V1)) as connection:
        yield connection


def test_open_migrates_older_file_and_keeps_rows(connection, tmp_path):
    with connection.open_transaction(write=True):
        connection.execute_statement("INSERT INTO items VALUES (?)", "a")

    with closing(SqliteConnection(tmp_path / "test.db", SCHEMA_V2)) as upgraded:
        assert upgraded.execute_statement("SELECT name, size FROM items").fetchall() == [("a", 3)]
        assert upgraded.fetch_value("PRAGMA user_version") == 2


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        pytest.param(SCHEMA_V1, "format_version 2", id="newer_version"),
        pytest.param(replace(SCHEMA_V2, application_id=8), "must be 8, got 7", id="other_program"),
    ],
)
def test_open_rejects_incompatible_file_unchanged(tmp_path, schema, message):
    path = tmp_path / "test.db"
    SqliteConnection(path, SCHEMA_V2).close()
    original_bytes = path.read_bytes()

    with pytest.raises(InputError, match=message):
        SqliteConnection(path, schema)
    assert path.read_bytes() == original_bytes


def test_open_rejects_file_that_is_not_sqlite(tmp_path):
    path = tmp_path / "test.db"
    path.write_text("plain text " * 100)

    with pytest.raises(InputError, match="cannot use the ledger"):
        SqliteConnection(path, SCHEMA_V1)


def test_transaction_rolls_back_and_translates_sqlite_error(connection):
    def insert_then_fail():
        with connection.open_transaction(write=True):
            connection.execute_batch("INSERT INTO items VALUES (?)", [("a",), ("b",)])
            connection.execute_statement("SELECT * FROM missing_table")

    with pytest.raises(FlexhallError, match=r"cannot use the ledger .*missing_table"):
        insert_then_fail()
    assert connection.fetch_value("SELECT name FROM items") is None


def test_read_only_older_file_is_readable_and_unchanged(connection, tmp_path, monkeypatch):
    path = tmp_path / "test.db"
    connection.execute_statement("INSERT INTO items VALUES ('a')")
    original_bytes = path.read_bytes()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not restrict root

    with closing(SqliteConnection(path, SCHEMA_V2)) as upgraded:
        assert upgraded.fetch_value("SELECT size FROM items") == 3
        with pytest.raises(FlexhallError, match="readonly"), upgraded.open_transaction(write=True):
            upgraded.execute_statement("DELETE FROM items")
    assert path.read_bytes() == original_bytes


def test_large_write_does_not_block_reader_before_commit(connection, tmp_path):
    reader = SqliteConnection(tmp_path / "test.db", SCHEMA_V1, lock_timeout_s=0)
    with closing(reader), connection.open_transaction(write=True):
        connection.execute_batch("INSERT INTO items VALUES (?)", [("a" * 1000,)] * 5000)
        assert reader.fetch_value("SELECT count(*) FROM items") == 0


@pytest.fixture
def wal_connection(tmp_path):
    """An open connection in WAL mode, whose only row is in the write-ahead log."""
    SqliteConnection(tmp_path / "wal.db", SCHEMA_V1).close()
    with closing(sqlite3.connect(tmp_path / "wal.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("INSERT INTO items VALUES ('a')")
        yield connection


def test_new_file_has_rollback_journal_and_extra_synchronization(connection):
    assert connection.fetch_value("PRAGMA journal_mode") == "delete"
    assert connection.fetch_value("PRAGMA synchronous") == 3


@pytest.mark.usefixtures("wal_connection")
def test_open_recovers_wal_of_crashed_process_without_shared_memory(tmp_path):
    for suffix in ("", "-wal"):
        shutil.copy(tmp_path / f"wal.db{suffix}", tmp_path / f"crashed.db{suffix}")
    (tmp_path / "crashed.db-shm").mkdir()  # makes any use of shared memory fail

    with closing(SqliteConnection(tmp_path / "crashed.db", SCHEMA_V1)) as connection:
        assert connection.fetch_value("SELECT name FROM items") == "a"
        assert connection.fetch_value("PRAGMA journal_mode") == "delete"
    assert not (tmp_path / "crashed.db-wal").exists()


def test_open_does_not_migrate_file_that_is_in_use_in_wal_mode(wal_connection, tmp_path):
    with pytest.raises(InputError, match="another process has it open in WAL mode"):
        SqliteConnection(tmp_path / "wal.db", SCHEMA_V2, lock_timeout_s=0.01)
    assert wal_connection.execute("PRAGMA user_version").fetchone() == (1,)


def test_exclusive_lock_lasts_across_transactions_and_is_released(connection, tmp_path):
    with connection.hold_exclusive_lock():
        with connection.open_transaction():
            connection.fetch_value("SELECT name FROM items")
        with pytest.raises(InputError, match="locked"):
            SqliteConnection(tmp_path / "test.db", SCHEMA_V1, lock_timeout_s=0)
    SqliteConnection(tmp_path / "test.db", SCHEMA_V2, lock_timeout_s=0).close()
