"""A versioned SQLite file: ownership check, schema migrations, transactions and damage checks.

Files use a rollback journal. Write-ahead logging (WAL) keeps its index in shared memory, so it can
corrupt a file that two hosts open over a network file system.
"""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from flexhall.errors import DamagedDataError, FlexhallError, InputError
from flexhall.utils.files import PathLike, validate_format_version

_MAX_RETRY_INTERVAL_S = 0.05
_WAL_LOCK_TIMEOUT_S = 5  # a connection in WAL mode keeps its lock for as long as it is open
_PRIMARY_ERROR_CODE_MASK = 0xFF
# A writer locks out readers once it spills pages to the file, so it holds up to 200 MB in memory.
_CACHE_SPILL_PAGE_COUNT = 50_000
_RESTORE_REMEDY = "restore it from a backup"
_COLUMNS_QUERY = """SELECT tables.name, columns.name, columns.type, columns.pk
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table'"""


@dataclass(frozen=True)
class SqliteSchema:
    """The format of one type of SQLite file.

    Attributes:
        name: What error messages call the file, such as "journal".
        application_id: Value of `PRAGMA application_id` that identifies the format.
        migrations: `migrations[n]` lists the SQL statements that upgrade a file from version `n`
            to `n + 1`. An empty file has version 0. A released migration must never change.
        functions: Python functions that the migrations call by name.
        damage_remedy: What error messages tell the user to do about a damaged file.
    """

    name: str
    application_id: int
    migrations: Sequence[Sequence[str]]
    functions: Sequence[Callable[..., Any]] = ()
    damage_remedy: str = _RESTORE_REMEDY

    @property
    def version(self) -> int:
        return len(self.migrations)

    @cached_property
    def columns(self) -> set[tuple[Any, ...]]:
        """The column definitions that the migrations produce."""
        with closing(sqlite3.connect(":memory:")) as connection:
            self.run_migrations(connection, from_version=0)
            return set(connection.execute(_COLUMNS_QUERY))

    def run_migrations(self, connection: sqlite3.Connection, from_version: int) -> None:
        for function in self.functions:
            connection.create_function(function.__name__, -1, function)
        for statement in chain.from_iterable(self.migrations[from_version:]):
            connection.execute(statement)


class UnreadableDataError(Exception):
    """Part of a file is damaged. The message is a noun phrase that names that part.

    The enclosing transaction converts it to a `DamagedDataError` with the path and the remedy.
    """


class SqliteConnection:
    """A thread-safe connection to a SQLite file, which is created or upgraded on opening.

    Execute statements and fetch values inside an `open_transaction` block. A reader delays every
    other connection's commit, so keep transactions short. A read-only file of an older version is
    read through an upgraded temporary copy.

    Args:
        path: File to open, in an existing directory, or ":memory:", or "" for a temporary file.
        schema: The format that the file must have.
        lock_timeout_s: How long a statement waits for another process's lock.

    Raises:
        InputError: The file cannot be opened, belongs to another program, or is newer than
            `schema`. It is left unchanged.
        DamagedDataError: Damage prevents opening or upgrading the file.
    """

    def __init__(self, path: PathLike, schema: SqliteSchema, *, lock_timeout_s: float = 5) -> None:
        self._path = path
        self._schema = schema
        self._thread_lock = threading.RLock()
        self._validated_tables: set[str] = set()
        self.is_read_only = Path(path).is_file() and not os.access(path, os.W_OK)
        with self._translate_errors(InputError):
            if not self.is_read_only:
                self._leave_wal_mode(lock_timeout_s)
            self._connection = _open_connection(path, lock_timeout_s)
            try:
                # With less than EXTRA, a power failure can undo a commit, because the deletion of
                # the journal, which is the commit, is not synchronized.
                self.execute_statement("PRAGMA synchronous = EXTRA")
                self.execute_statement(f"PRAGMA cache_spill = {_CACHE_SPILL_PAGE_COUNT}")
                self._apply_migrations()
                self.execute_statement(f"PRAGMA query_only = {self.is_read_only}")
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[None]:
        """Run the block on one snapshot of the file; commit it, or roll back on an exception.

        A read transaction that is nested in another transaction joins it.

        Args:
            write: Take the write lock at the start. A transaction that reads and then upgrades
                its lock fails at once if another process is writing.

        Raises:
            DamagedDataError: The block read damaged data.
            FlexhallError: SQLite or the file system reported another error.
        """
        with self._thread_lock:
            if self._connection.in_transaction and not write:
                yield
                return
            with self._translate_errors(), self._begin_transaction(write=write):
                yield

    def execute_statement(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        return self._connection.execute(statement, parameters)

    def execute_batch(self, statement: str, parameter_rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(statement, parameter_rows)

    def fetch_value(self, query: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self.execute_statement(query, *parameters).fetchone()
        return None if row is None else row[0]

    def validate_table(self, table: str) -> None:
        """Check, once for each connection, that no damaged page or index hides a table's rows."""
        if table not in self._validated_tables:
            if not self.is_structure_intact(table):
                raise UnreadableDataError(f"the pages of the table {table}")
            self._validated_tables.add(table)

    def is_structure_intact(self, table: str | None = None) -> bool:
        """Run SQLite's integrity check on one table, or on the whole file. It ignores values."""
        try:
            return bool(self.fetch_value(f"PRAGMA integrity_check({table or 1})") == "ok")
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
            return False

    @contextmanager
    def hold_exclusive_lock(self) -> Iterator[None]:
        """Keep every other connection out of the file, across several transactions."""
        with self._thread_lock, self._translate_errors():
            try:
                with self._connection:
                    self.execute_statement("BEGIN EXCLUSIVE")
                    self.execute_statement("PRAGMA locking_mode = EXCLUSIVE")
                yield
            finally:
                self.execute_statement("PRAGMA locking_mode = NORMAL")
                self.fetch_value("PRAGMA user_version")  # the next read releases the lock

    def save_backup(self, backup_path: Path) -> None:
        """Copy every page, damaged or not, to a new file. Call it outside a transaction."""
        with self._translate_errors(), closing(sqlite3.connect(backup_path)) as backup:
            self._connection.backup(backup)

    def replace_contents(self, source: "SqliteConnection") -> None:
        """Atomically overwrite the file with the pages of `source`, outside a transaction."""
        with self._translate_errors():
            source._connection.backup(self._connection)

    def _leave_wal_mode(self, lock_timeout_s: float) -> None:
        """Move any write-ahead log into the file, and switch the file to a rollback journal.

        In exclusive locking mode SQLite reads the log without shared memory. It then also keeps
        its lock while it waits, so each attempt uses a new connection and does not wait.
        """
        start_s = time.monotonic()
        while True:
            try:
                with closing(_open_connection(self._path, lock_timeout_s=0)) as self._connection:
                    self.execute_statement("PRAGMA locking_mode = EXCLUSIVE")
                    self._read_validated_version()
                    self.execute_statement("PRAGMA journal_mode = DELETE")
                    return
            except sqlite3.OperationalError as error:
                if _get_primary_error_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                elapsed_s = time.monotonic() - start_s
                has_wal = Path(f"{self._path}-wal").exists()
                if has_wal and elapsed_s >= min(lock_timeout_s, _WAL_LOCK_TIMEOUT_S):
                    raise InputError(
                        f"cannot upgrade the {self._schema.name} {self._path} while another "
                        "process has it open in WAL mode; stop that process, such as the service "
                        "of an earlier flexhall release"
                    ) from error
                if elapsed_s >= lock_timeout_s:
                    raise
            time.sleep(random.uniform(0, _MAX_RETRY_INTERVAL_S))

    @contextmanager
    def _begin_transaction(self, *, write: bool) -> Iterator[None]:
        with self._connection:
            self.execute_statement("BEGIN IMMEDIATE" if write else "BEGIN")
            change_count = self._connection.total_changes
            yield
            if not write and self._connection.total_changes == change_count:
                self._connection.rollback()  # a commit fails after damage that the block handled

    @contextmanager
    def _translate_errors(self, error_type: type[FlexhallError] = FlexhallError) -> Iterator[None]:
        file_description = f"the {self._schema.name} {self._path}"
        try:
            yield
        except UnreadableDataError as error:
            raise DamagedDataError(
                f"{file_description} is damaged in {error}; {self._schema.damage_remedy}"
            ) from error
        # A UnicodeDecodeError is from an error message of SQLite that quotes a damaged schema.
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if not is_corruption_error(error):
                raise error_type(f"cannot use {file_description}: {error}") from error
            remedy = self._schema.damage_remedy if error_type is FlexhallError else _RESTORE_REMEDY
            raise DamagedDataError(f"{file_description} is damaged ({error}); {remedy}") from error

    def _apply_migrations(self) -> None:
        with self._begin_transaction(write=False):
            if self._read_validated_version() == self._schema.version:
                self._validate_columns()
                return
        if self.is_read_only:
            with closing(self._connection) as original:
                self._connection = _open_connection("", lock_timeout_s=0)  # a temporary database
                original.backup(self._connection)
        with self._begin_transaction(write=True):
            # Read the version again under the write lock: another process may have migrated.
            self._schema.run_migrations(self._connection, self._read_validated_version())
            self.execute_statement(f"PRAGMA application_id = {self._schema.application_id}")
            self.execute_statement(f"PRAGMA user_version = {self._schema.version}")
            self._validate_columns()

    def _validate_columns(self) -> None:
        """Reject a damaged table definition, under which SQLite would misread intact rows."""
        if missing_columns := self._schema.columns - set(self.execute_statement(_COLUMNS_QUERY)):
            table, column, *_ = min(missing_columns)
            raise DamagedDataError(
                f"the {self._schema.name} {self._path} is damaged in the definition of the column "
                f"{table}.{column}; {_RESTORE_REMEDY}"
            )

    def _read_validated_version(self) -> int:
        is_empty = self.fetch_value("SELECT count(*) FROM sqlite_master") == 0
        application_id = self.fetch_value("PRAGMA application_id")
        if not is_empty and application_id != self._schema.application_id:
            raise InputError(
                f"{self._path} is another program's database (application_id must be "
                f"{self._schema.application_id}, got {application_id}); "
                f"choose another path for the {self._schema.name}"
            )
        version: int = self.fetch_value("PRAGMA user_version")
        validate_format_version({"format_version": version}, self._schema.version, self._path)
        return version


def is_corruption_error(error: Exception) -> bool:
    """Return whether SQLite raised `error` because of a damaged page or record."""
    return _get_primary_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_TOOBIG)


def _open_connection(path: PathLike, lock_timeout_s: float) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=lock_timeout_s, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = partial(str, errors="replace")  # damaged text fails its checksum
    return connection


def _get_primary_error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_ERROR_CODE_MASK
