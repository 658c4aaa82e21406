"""The reasons for which a row of a job log is skipped."""

from enum import StrEnum


class SkipReason(StrEnum):
    """The values are the keys of `JobLog.skipped`, and appear in the output of `--json`."""

    JOB_STEP = "job steps"
    NEVER_RAN = "jobs that never ran"
    DUPLICATE = "repeated jobs"
    MALFORMED_LINE = "lines broken by a pipe or a line break in a name"
