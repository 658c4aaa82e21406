"""Read the worksheets of an Excel workbook as grids of text."""

import datetime as dt
import io
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import pandas as pd
from python_calamine import CalamineWorkbook

from flexhall.utils.files import PathLike, validate_size

MAX_UNCOMPRESSED_MB = 1000

_ZIP_SIGNATURE = b"PK\x03\x04"  # .xlsx
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # .xls
WORKBOOK_SIGNATURES = (_ZIP_SIGNATURE, _OLE_SIGNATURE)

_LATEST_EPOCH_YEAR = 1904  # Excel counts days from 1900 or from 1904


def read_worksheets(
    file: io.BufferedReader, source: PathLike
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and the text cells of each worksheet."""
    contents = io.BytesIO(file.read())
    if contents.getvalue().startswith(_ZIP_SIGNATURE):
        contents = _decompress_archive(contents, source)
    workbook = CalamineWorkbook.from_filelike(contents)
    for sheet_name in workbook.sheet_names:
        worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        rows = [list(map(_format_cell, row)) for row in worksheet.to_python(skip_empty_area=False)]
        yield sheet_name, pd.DataFrame(rows)


def _decompress_archive(compressed: io.BytesIO, source: PathLike) -> io.BytesIO:
    """Rewrite a ZIP archive without compression, after checking its uncompressed size.

    This also repairs archives saved by SharePoint, which calamine rejects because the dates in
    their local headers and central directory differ.
    """
    uncompressed = io.BytesIO()
    with ZipFile(compressed) as input_archive, ZipFile(uncompressed, "w") as output_archive:
        size_bytes = sum(member.file_size for member in input_archive.infolist())
        validate_size(size_bytes, MAX_UNCOMPRESSED_MB, f"{source}, once uncompressed,")
        for member_name in dict.fromkeys(input_archive.namelist()):
            output_archive.writestr(member_name, input_archive.read(member_name))
    uncompressed.seek(0)
    return uncompressed


def _format_cell(cell: Any) -> str:
    """Format a cell as text.

    Times are rounded to the second, because Excel stores them inexactly as fractions of a day.
    """
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(dt.date.min, cell) - dt.datetime.min
    if isinstance(cell, dt.timedelta):
        seconds = round(cell.total_seconds())
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if isinstance(cell, dt.datetime):
        cell = (cell + dt.timedelta(seconds=0.5)).replace(microsecond=0)
    if isinstance(cell, dt.date) and cell.year <= _LATEST_EPOCH_YEAR:
        return f"{cell:%H:%M:%S}"  # a time of day with no date is stored on the epoch
    return str(cell)
