"""A write-ahead journal of the changes that a follower must undo, even after a crash."""

from collections.abc import Iterable, Mapping

from flexhall.adapters.protocols import PowerLimitState
from flexhall.utils.files import PathLike
from flexhall.utils.sqlite import SqliteConnection, SqliteSchema

_VERSION_1_STATEMENTS = (
    # Each node that may be capped, with the power limit that it had before.
    "CREATE TABLE caps (node TEXT PRIMARY KEY, own_w REAL)",
    # The released jobs: waiting jobs that have been without a hold.
    "CREATE TABLE freed (job TEXT PRIMARY KEY)",
    # The capping delay of each running job.
    "CREATE TABLE lost (job TEXT PRIMARY KEY, lost_s REAL NOT NULL)",
    "CREATE TABLE state (active INTEGER NOT NULL)",
    "INSERT INTO state VALUES (0)",
)
_SCHEMA = SqliteSchema(
    name="journal", application_id=int.from_bytes(b"flxf"), migrations=[_VERSION_1_STATEMENTS]
)


class Journal:
    """The follower's SQLite file. Each method is one transaction, and is thread-safe.

    Raises:
        InputError: The file cannot be opened, is not a journal, or is from a newer release.
    """

    def __init__(self, path: PathLike) -> None:
        self._database = SqliteConnection(path, _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def is_active(self) -> bool:
        """Return whether a follower has started and has not yet restored the cluster."""
        with self._database.open_transaction():
            return bool(self._database.fetch_value("SELECT active FROM state"))

    def set_active(self, active: bool) -> None:
        with self._database.open_transaction(write=True):
            self._database.execute_statement("UPDATE state SET active = ?", active)

    def get_original_limits(self) -> dict[str, PowerLimitState]:
        """Return the state to restore for each node that may be capped."""
        with self._database.open_transaction():
            rows = self._database.execute_statement("SELECT node, own_w FROM caps")
            return {node: PowerLimitState(limit_w) for node, limit_w in rows}

    def save_original_limit(self, node: str, state: PowerLimitState) -> None:
        with self._database.open_transaction(write=True):
            self._database.execute_statement(
                "REPLACE INTO caps (node, own_w) VALUES (?, ?)", node, state.limit_w
            )

    def delete_original_limits(self, nodes: Iterable[str]) -> None:
        with self._database.open_transaction(write=True):
            self._database.execute_batch("DELETE FROM caps WHERE node = ?", zip(nodes))

    def get_released_job_ids(self) -> set[str]:
        with self._database.open_transaction():
            return {
                job_id for (job_id,) in self._database.execute_statement("SELECT job FROM freed")
            }

    def update_released_job_ids(self, added_ids: Iterable[str], removed_ids: Iterable[str]) -> None:
        with self._database.open_transaction(write=True):
            self._database.execute_batch("INSERT OR IGNORE INTO freed VALUES (?)", zip(added_ids))
            self._database.execute_batch("DELETE FROM freed WHERE job = ?", zip(removed_ids))

    def get_capping_delays(self) -> dict[str, float]:
        """Return the seconds by which caps have delayed each running job, by job id."""
        with self._database.open_transaction():
            return dict(self._database.execute_statement("SELECT job, lost_s FROM lost"))

    def replace_capping_delays(self, capping_delays_s: Mapping[str, float]) -> None:
        with self._database.open_transaction(write=True):
            self._database.execute_statement("DELETE FROM lost")
            self._database.execute_batch(
                "INSERT INTO lost (job, lost_s) VALUES (?, ?)", capping_delays_s.items()
            )
