"""Load a site file or a bundled example."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from flexhall.config.section import Section
from flexhall.config.site import FORMAT_VERSION, Site
from flexhall.config.validation import validate_section
from flexhall.errors import InputError
from flexhall.utils.files import PathLike, decode_text, read_bytes, validate_format_version

MAX_SITE_FILE_MB = 1

_EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
EXAMPLES = {path.stem: path for path in sorted(_EXAMPLES_DIRECTORY.glob("*.toml"))}

_SectionT = TypeVar("_SectionT", bound=Section)


def load_site(path_or_example: PathLike) -> Site:
    """Load and validate a site file.

    Args:
        path_or_example: Path of a TOML site file, or the name of a bundled example such as "W4".
            Paths in a site file are relative to that file; paths in an example are relative to the
            working directory.

    Returns:
        The site, with the site file's keys as attributes.

    Raises:
        InputError: If the file is missing or invalid, or has a newer `format_version`.
    """
    path = _find_site_file(path_or_example)
    try:
        data = tomllib.loads(decode_text(read_bytes(path, MAX_SITE_FILE_MB), path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path_or_example} is not valid TOML: {error}") from error
    validate_format_version(data, FORMAT_VERSION, path_or_example)
    site = validate_section(Site, {"name": path.stem, **data}, path_or_example)
    return _resolve_paths(site, Path(path_or_example).absolute().parent, path.stem)


def _find_site_file(path_or_example: PathLike) -> Path:
    if Path(path_or_example).is_file():
        return Path(path_or_example)
    if str(path_or_example) in EXAMPLES:
        return EXAMPLES[str(path_or_example)]
    raise InputError(
        f"{path_or_example} is neither a file nor an example ({', '.join(EXAMPLES)}); "
        "`flexhall init` writes a site file"
    )


def _resolve_paths(site: Site, base_directory: Path, file_stem: str) -> Site:
    """Make the site's paths absolute, and derive the default paths from `file_stem`."""
    cluster = site.cluster
    if cluster is not None:
        cluster = _make_paths_absolute(cluster, base_directory, job_log=cluster.job_log)
    cooling = site.cooling
    if cooling is not None:
        cooling = _make_paths_absolute(
            cooling, base_directory, database=cooling.database or f"{file_stem}.db"
        )
    serve = _make_paths_absolute(
        site.serve,
        base_directory,
        signal=site.serve.signal,
        prices=site.serve.prices,
        bids=site.serve.bids or f"{file_stem}.bids",
    )
    follow = _make_paths_absolute(
        site.follow, base_directory, journal=site.follow.journal or f"{file_stem}.follow.db"
    )
    return site.model_copy(
        update={"cluster": cluster, "cooling": cooling, "serve": serve, "follow": follow}
    )


def _make_paths_absolute(
    section: _SectionT, base_directory: Path, **paths: str | Sequence[str] | None
) -> _SectionT:
    """Return a copy of `section` with each key set to its `paths` under `base_directory`."""
    absolute_paths: dict[str, str | list[str]] = {}
    for key, value in paths.items():
        if not value:
            continue
        if isinstance(value, str):
            absolute_paths[key] = str(base_directory / value)
        else:
            absolute_paths[key] = [str(base_directory / path) for path in value]
    return section.model_copy(update=absolute_paths)
