"""Convert the experiment and workload files of the FlexDC simulator to a site file's tables."""

import configparser
import re
from collections.abc import Sequence
from typing import Any

from flexhall import tables
from flexhall.bidding.site_import.options import ImportOptions
from flexhall.diagnostics import Diagnostic
from flexhall.errors import InputError
from flexhall.utils.files import PathLike, decode_text, read_bytes

MAX_INI_FILE_MB = 1
SECTION_HEADER_PATTERN = r"\s*\[[^\]]+\]\s*"

CLUSTER_KEY_BY_FLEXDC_KEY = {
    "server_count": "servers",
    "idle_watts": "idle_power_w",
    "utilization": "utilization",
}
JOB_TYPE_KEY_BY_FLEXDC_KEY = {
    "min_job_power_watts": "min_power_w",
    "max_job_power_watts": "max_power_w",
    "min_time_seconds": "min_runtime_s",
    "max_time_seconds": "max_runtime_s",
    "qos_constraint": "qos_threshold",
}

SIGNAL_SIGN_NOTE = Diagnostic(
    "flexdc_signal_sign",
    "As in FlexDC, +1 asks the site to consume more. For a signal taken directly from PJM, set "
    'sign = "generator". A signal outside ±1 needs its scale.',
)


def is_ini_file(path: PathLike) -> bool:
    return any(re.fullmatch(SECTION_HEADER_PATTERN, line) for line in tables.read_first_lines(path))


def read_flexdc(
    paths: Sequence[PathLike], options: ImportOptions
) -> tuple[dict[str, Any], list[str]]:
    """Return the site file's tables, and notes. `options` overrides the experiment's values."""
    cluster: dict[str, Any] = {}
    signal = {"sign": "load"}  # FlexDC's target is power + reserve * signal
    job_types = []
    notes: list[str] = []
    for path in paths:
        for name, section in _read_ini_sections(path).items():
            if name.lower() == "system":
                cluster |= _rename_keys(section, CLUSTER_KEY_BY_FLEXDC_KEY)
            elif name.lower() == "iso":
                signal["period_s"] = section.get("iso_signal_granularity", "2")
                notes.append(SIGNAL_SIGN_NOTE)
            else:
                job_types.append(_convert_job_type(path, name, section))
    cluster |= options.model_dump(
        include=set(CLUSTER_KEY_BY_FLEXDC_KEY.values()), exclude_none=True
    )

    source = ", ".join(map(str, paths))
    if not job_types:
        raise InputError(f"{source} has no job types; pass FlexDC's workload file too")
    missing_options = [
        f"--{key.replace('_', '-')}"
        for key in CLUSTER_KEY_BY_FLEXDC_KEY.values()
        if key not in cluster
    ]
    if missing_options:
        raise InputError(
            f"{source} does not describe the servers; pass FlexDC's experiment file too, or "
            + ", ".join(missing_options)
        )
    return {"cluster": cluster, "job_types": job_types, "signal": signal}, notes


def _convert_job_type(path: PathLike, name: str, section: dict[str, str]) -> dict[str, str]:
    for key in JOB_TYPE_KEY_BY_FLEXDC_KEY:
        if key not in section:
            raise InputError(f"{path}: [{name}] has no {key}, so it is not a FlexDC job type")
    nodes = section.get("job_size", "1")
    return {"name": name, "nodes": nodes, **_rename_keys(section, JOB_TYPE_KEY_BY_FLEXDC_KEY)}


def _rename_keys(section: dict[str, str], site_keys: dict[str, str]) -> dict[str, str]:
    return {site_key: section[key] for key, site_key in site_keys.items() if key in section}


def _read_ini_sections(path: PathLike) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(decode_text(read_bytes(path, MAX_INI_FILE_MB), path), str(path))
    except configparser.Error as error:
        raise InputError(f"{path} is not a valid INI file: {error}") from error
    return {name: dict(parser[name]) for name in parser.sections()}
