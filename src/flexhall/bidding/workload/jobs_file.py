"""The Parquet file in which `flexhall import` stores a site's job log."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB, JobLog
from flexhall.utils.files import PathLike, open_binary, validate_format_version
from flexhall.utils.output_kinds import JOBS_FILE, JOBS_FORMAT_VERSION_KEY
from flexhall.utils.outputs import open_output

FORMAT_VERSION = 1


def serialize_jobs(job_log: JobLog) -> pa.Table:
    """Return the columns that a replay needs. Users, job names and job IDs are not stored."""
    jobs = job_log.table
    stored_columns = {
        "submit_s": jobs["submit_s"],
        "wait_s": jobs["wait_s"],
        "run_s": jobs["run_s"],
        "nodes": jobs["nodes"],
        "limit_s": jobs["limit_s"],
        "partition": jobs["partition"],
    }
    table = pa.Table.from_pandas(pd.DataFrame(stored_columns), preserve_index=False)
    return table.replace_schema_metadata({JOBS_FORMAT_VERSION_KEY: str(FORMAT_VERSION)})


def save_jobs(job_log: JobLog, path: PathLike) -> None:
    table = serialize_jobs(job_log)
    with open_output(path, JOBS_FILE) as temporary_path:
        pyarrow.parquet.write_table(table, temporary_path, compression="zstd")


def load_saved_jobs(path: PathLike) -> pd.DataFrame | None:
    """Return the stored columns, or None if `save_jobs` did not write the file at `path`.

    Raises:
        InputError: If the file is unreadable, too large, or of a newer format version.
    """
    with open_binary(path, MAX_LOG_FILE_MB) as file:
        try:
            parquet_file = pyarrow.parquet.ParquetFile(file)
            metadata = parquet_file.schema_arrow.metadata or {}
            if JOBS_FORMAT_VERSION_KEY not in metadata:
                return None
            version = int(metadata[JOBS_FORMAT_VERSION_KEY])
            validate_format_version({"format_version": version}, FORMAT_VERSION, path)
            return parquet_file.read().to_pandas()
        except pa.ArrowException:
            return None
