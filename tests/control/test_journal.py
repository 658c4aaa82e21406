import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from flexhall.adapters.protocols import PowerLimitState
from flexhall.control.journal import Journal

SAVED_JOURNAL_PATH = Path(__file__).parents[1] / "saved" / "journal-1.db"


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        header = database.execute("SELECT * FROM pragma_application_id, pragma_user_version")
        return header.fetchall(), sorted(database.iterdump())


def test_saved_version_1_journal_is_readable(tmp_path):
    with closing(Journal(shutil.copy(SAVED_JOURNAL_PATH, tmp_path))) as journal:
        assert journal.is_active()
        assert journal.get_original_limits() == {
            "n1": PowerLimitState(None),
            "n2": PowerLimitState(450),
        }
        assert journal.get_released_job_ids() == {"7_1"}
        assert journal.get_capping_delays() == {"5": 12.5}


def test_new_journal_has_the_schema_and_rows_of_version_1(tmp_path):
    with closing(Journal(tmp_path / "new.db")) as journal:
        journal.set_active(True)
        journal.save_original_limit("n1", PowerLimitState(None))
        journal.save_original_limit("n2", PowerLimitState(450))
        journal.update_released_job_ids(added_ids=["7_1", "8"], removed_ids=["8"])
        journal.replace_capping_delays({"5": 12.5})
    saved_copy_path = shutil.copy(SAVED_JOURNAL_PATH, tmp_path)
    assert dump_database(tmp_path / "new.db") == dump_database(saved_copy_path)
