"""Detect the format of each input file, and write the site file that they describe."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from flexhall.bidding.readers.job_headers import SACCT_COMMAND
from flexhall.bidding.readers.job_logs import read_jobs
from flexhall.bidding.site_import.cap_sweep import (
    SweepHeaders,
    detect_sweep_headers,
    read_speed_curve,
)
from flexhall.bidding.site_import.flexdc import is_ini_file, read_flexdc
from flexhall.bidding.site_import.options import ImportOptions
from flexhall.bidding.site_import.site_fitting import fit_site
from flexhall.bidding.workload.job_log import MAX_LOG_FILE_MB, JobLog
from flexhall.bidding.workload.jobs_file import save_jobs
from flexhall.config import Locale, Site, format_site_file, load_site, validate_section
from flexhall.errors import InputError
from flexhall.tables import TableSource
from flexhall.utils.files import PathLike, make_rereadable
from flexhall.utils.output_kinds import JOBS_FILE, SITE_FILE, define_new_file_kind
from flexhall.utils.outputs import Output, validate_outputs, write_output
from flexhall.utils.text import format_count, format_list

JOBS_FILE_SUFFIX = ".jobs.parquet"

FLEXDC_OPTIONS = {"servers", "idle_power_w", "utilization"}
OPTIONS_UNUSED_WITH_SWEEP = {"utilization", "capped_speed_share"}
OPTIONS_UNUSED_WITHOUT_SWEEP = {"utilization", "curve", "gpus_per_node"}


@dataclass(frozen=True)
class ImportResult:
    """The result of `import_site`.

    Attributes:
        site: The site, as loaded from the new site file.
        files: Paths of the files that were written: the site file, then any jobs file.
        jobs: Number of jobs that were read. It is 0 for FlexDC's files.
        days: Number of whole days that the jobs span.
        skipped: Number of skipped rows, by reason.
        notes: Assumptions and warnings.
    """

    site: Site
    files: list[str]
    jobs: int
    days: int
    skipped: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class _InputsByFormat:
    logs: list[TableSource] = field(default_factory=list)
    flexdc_paths: list[PathLike] = field(default_factory=list)
    sweeps: list[tuple[PathLike, SweepHeaders]] = field(default_factory=list)


class _SiteDescription(NamedTuple):
    sections: dict[str, Any]  # the tables of the site file
    job_log: JobLog | None
    notes: list[str]


def import_site(
    *files: TableSource,
    out: PathLike = "site.toml",
    replace: bool = False,
    extend_time_limits: bool = False,
    **options: Any,
) -> ImportResult:
    """Write a site file from job logs and an optional sweep of GPU caps, or from FlexDC's files.

    Each file's format is detected from its contents. A log's jobs are saved next to the site file,
    with the suffix `.jobs.parquet`. Values that are neither passed nor in the files are assumed,
    and listed under `assumed` in the site file.

    Args:
        *files: Job logs (files or DataFrames) and at most one sweep, or FlexDC's experiment and
            workload files.
        out: Path of the site file.
        replace: Whether to overwrite a site file and a jobs file that flexhall wrote earlier.
        extend_time_limits: Whether the site gives capped jobs more time. If so, the job types get
            no time limit.
        **options: The options of `flexhall import`, with underscores: `servers`, `cores_per_node`,
            `idle_power_w`, `busy_power_w`, `capped_power_w`, `capped_speed_share`, `curve`,
            `gpus_per_node`, `max_throughput_loss_share`, `utilization`, `columns` (a list),
            `timezone`, `date_order` and `decimal`.

    Returns:
        The site, the paths written, and the counts of what was read.

    Raises:
        InputError: If an output may not be replaced, an input cannot be read, or an option is
            invalid or has no effect on these files.
    """
    if not files:
        raise InputError("at least one file is required: a job log, or FlexDC's files")
    options["time_limits"] = "extended" if extend_time_limits else "fixed"
    import_options = validate_section(ImportOptions, options, "the options")
    site_path = Path(out)
    jobs_path = _get_jobs_path(site_path)
    validate_outputs(list_import_outputs(site_path, replace), inputs=files)

    with ExitStack() as stack:
        sources = [stack.enter_context(make_rereadable(file, MAX_LOG_FILE_MB)) for file in files]
        sections, job_log, notes = _read_site_description(sources, import_options)
    locale_keys = import_options.model_dump(
        include=set(Locale.model_fields), exclude_unset=True, exclude_none=True
    )
    site = validate_section(Site, locale_keys | sections, "the imported site")
    if job_log is None:
        site = _write_and_reload_site(site, site_path)
        return ImportResult(site, files=[str(site_path)], jobs=0, days=0, skipped={}, notes=notes)

    save_jobs(job_log, jobs_path)
    site = _write_and_reload_site(site.replace_job_log(jobs_path.name), site_path)
    notes = [*job_log.notes, *notes, *site.notes]
    if (too_short_reason := job_log.too_short_reason) is not None:
        notes.insert(0, too_short_reason)
    return ImportResult(
        site=site,
        files=[str(site_path), str(jobs_path)],
        jobs=len(job_log.table),
        days=len(job_log.day_starts_s),
        skipped=job_log.skipped,
        notes=notes,
    )


def list_import_outputs(site_path: Path, replace: bool) -> list[Output]:
    """Return the site file and the jobs file that `import_site` writes."""
    jobs_path = _get_jobs_path(site_path)
    if replace:
        return [(site_path, SITE_FILE), (jobs_path, JOBS_FILE)]
    new_file = define_new_file_kind("choose another name, or pass --replace")
    return [(site_path, new_file), (jobs_path, new_file)]


def _get_jobs_path(site_path: Path) -> Path:
    return site_path.parent / f"{site_path.stem}{JOBS_FILE_SUFFIX}"


def _write_and_reload_site(site: Site, path: Path) -> Site:
    write_output(path, SITE_FILE, format_site_file(site))
    return load_site(path)


def _read_site_description(
    sources: Sequence[TableSource], options: ImportOptions
) -> _SiteDescription:
    inputs = _group_inputs_by_format(sources, options)
    _reject_unused_options(options, inputs)
    if inputs.flexdc_paths:
        sections, notes = read_flexdc(inputs.flexdc_paths, options)
        return _SiteDescription(sections, None, notes)
    if not inputs.logs:
        raise InputError(
            f"a sweep has speed curves but no jobs. Pass a job log too, from\n  {SACCT_COMMAND}"
        )
    gpu_curve = None
    if inputs.sweeps:
        ((sweep_path, sweep_headers),) = inputs.sweeps
        gpu_curve = read_speed_curve(sweep_path, sweep_headers, options)
    job_log = read_jobs(
        *inputs.logs, site=options, columns=options.columns, cores_per_node=options.cores_per_node
    )
    sections, notes = fit_site(job_log, gpu_curve, options)
    return _SiteDescription(sections, job_log, notes)


def _group_inputs_by_format(
    sources: Sequence[TableSource], options: ImportOptions
) -> _InputsByFormat:
    inputs = _InputsByFormat()
    for source in sources:
        if isinstance(source, pd.DataFrame | pd.Series):
            inputs.logs.append(source)
        elif is_ini_file(source):
            inputs.flexdc_paths.append(source)
        elif (headers := detect_sweep_headers(source, options)) is not None:
            inputs.sweeps.append((source, headers))
        else:
            inputs.logs.append(source)
    mixes_formats = bool(inputs.flexdc_paths) and len(inputs.flexdc_paths) < len(sources)
    if mixes_formats or len(inputs.sweeps) > 1:
        raise InputError(
            "files must be job logs with at most one sweep of caps, or only FlexDC's files; got "
            f"{format_count(len(inputs.logs), 'log')}, "
            f"{format_count(len(inputs.sweeps), 'sweep')} and "
            f"{format_count(len(inputs.flexdc_paths), 'FlexDC file')}"
        )
    return inputs


def _reject_unused_options(options: ImportOptions, inputs: _InputsByFormat) -> None:
    passed_names = set(options.model_dump(exclude_defaults=True)) - set(Locale.model_fields)
    if inputs.flexdc_paths:
        unused_names = passed_names - FLEXDC_OPTIONS
        description = "FlexDC's files"
    elif inputs.sweeps:
        unused_names = passed_names & OPTIONS_UNUSED_WITH_SWEEP
        description = "a log with a sweep"
    else:
        unused_names = passed_names & OPTIONS_UNUSED_WITHOUT_SWEEP
        description = "a log without a sweep"
    if unused_names:
        names = format_list(sorted(unused_names), max_count=len(unused_names))
        raise InputError(
            f"{names} would have no effect on {description}; "
            f"omit {'it' if len(unused_names) == 1 else 'them'}"
        )
