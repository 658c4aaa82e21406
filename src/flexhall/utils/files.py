"""Size-limited reads, text decoding, format version checks and atomic writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from flexhall.errors import InputError
from flexhall.utils.temporary_directories import open_temporary_directory

PathLike: TypeAlias = str | os.PathLike[str]

BYTES_PER_MB = 1_000_000
_READ_BUFFER_BYTES = 1_000_000  # also how far `peek` looks ahead to detect a format

# Limit the candidates, or charset-normalizer detects a Windows-1252 "°C" as Big5.
_CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]

_Source = TypeVar("_Source")


@contextmanager
def open_binary(path: PathLike, limit_mb: int) -> Iterator[BufferedReader]:
    """Open a file for reading.

    Raises:
        InputError: If the file is larger than `limit_mb`, or an `OSError` occurs in the block.
    """
    try:
        with Path(path).open("rb", buffering=_READ_BUFFER_BYTES) as file:
            validate_size(os.fstat(file.fileno()).st_size, limit_mb, path)
            yield cast(BufferedReader, file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from error


def validate_size(size_bytes: int, limit_mb: int, source: PathLike) -> None:
    if size_bytes > limit_mb * BYTES_PER_MB:
        raise InputError(f"{source} exceeds the size limit of {limit_mb:,} MB; use a smaller file")


def read_bytes(path: PathLike, limit_mb: int) -> bytes:
    """Read a whole file or pipe of at most `limit_mb` megabytes."""
    with open_binary(path, limit_mb) as file:
        data = file.read(limit_mb * BYTES_PER_MB + 1)
    validate_size(len(data), limit_mb, path)  # the size of a pipe is unknown until it is read
    return data


@contextmanager
def make_rereadable(source: _Source, limit_mb: int) -> Iterator[_Source | Path]:
    """Yield a temporary copy of `source` if it is a pipe, and otherwise `source` itself.

    Format detection reads the start of a file before the parser does, which would consume a pipe.
    """
    if not (isinstance(source, str | os.PathLike) and Path(source).is_fifo()):
        yield source
        return
    with open_temporary_directory() as temporary_directory:
        copy_path = temporary_directory / Path(source).name
        copy_path.write_bytes(read_bytes(source, limit_mb))
        yield copy_path


def validate_format_version(data: Any, max_version: int, source: PathLike) -> None:
    """Reject the parsed contents of a file if its `format_version` is above `max_version`."""
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > max_version:
        raise InputError(
            f"{source} has format_version {version}, but this release supports at most "
            f"{max_version}; upgrade flexhall"
        )


def decode_text(data: bytes, source: PathLike) -> str:
    return data.decode(detect_encoding(data, source))


def detect_encoding(data: bytes, source: PathLike) -> str:
    """Return the codec of UTF-8, UTF-16 or Windows-1252 `data`. Errors name `source`."""
    from charset_normalizer import from_bytes  # `flexhall --help` imports this module

    best_match = from_bytes(data, cp_isolation=_CANDIDATE_ENCODINGS, threshold=1).best()
    if best_match is None:
        raise InputError(f"{source} is not text in a supported encoding; save it as UTF-8")
    return "utf_8_sig" if best_match.encoding == "utf_8" else best_match.encoding
