"""Number formats and the common layout of terminal summaries."""

import textwrap
from collections.abc import Mapping, Sequence

_LINE_WIDTH = 96
_INDENT = "  "
_MIN_LABEL_WIDTH = 9
_MIN_CELL_WIDTH = 9
_COLUMN_GAP = 2


def format_percent(share: float) -> str:
    return f"{share:z.1%}"


def format_percent_range(low: float, high: float) -> str:
    """Format an interval. A bound that rounds to zero keeps its sign, which shows significance."""
    return f"{low:.1%} to {high:.1%}"


def format_percent_with_interval(share: float, low: float, high: float) -> str:
    """Format as "1.0% (95% interval 0.5% to 1.5%)", omitting an interval that rounds to a point."""
    if format_percent(low) == format_percent(high):
        return format_percent(share)
    return f"{format_percent(share)} (95% interval {format_percent_range(low, high)})"


def format_hours(hours: float) -> str:
    """Format with three significant digits, or as a whole number from 100 up."""
    return f"{hours:,.0f} h" if hours >= 100 else f"{hours:.3g} h"


def format_duration(seconds: float) -> str:
    """Format in hours, minutes or seconds, with one decimal for a value below 10."""
    if abs(seconds) >= 2 * 3600:
        return _format_quantity(seconds / 3600, "h")
    if abs(seconds) >= 2 * 60:
        return _format_quantity(seconds / 60, "min")
    return _format_quantity(seconds, "s")


def _format_quantity(value: float, unit: str) -> str:
    decimals = 1 if abs(value) < 10 else 0
    return f"{value:z,.{decimals}f} {unit}"


def format_table(header: Sequence[str], rows: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the lines of a table with left-aligned row labels and right-aligned cells.

    `rows` holds the cells by row label. `header` has no title for the label column.
    """
    all_rows = {"": header, **rows}
    label_width = max(map(len, all_rows))
    column_widths = [
        max(_MIN_CELL_WIDTH, *map(len, column)) + _COLUMN_GAP
        for column in zip(*all_rows.values(), strict=True)
    ]
    lines = []
    for label, cells in all_rows.items():
        aligned_cells = "".join(map(str.rjust, cells, column_widths))
        lines.append(f"{_INDENT}{label:{label_width}}{aligned_cells}".rstrip())
    return lines


def format_summary(
    title: str, fields: dict[str, str], table: Sequence[str] = (), notes: Sequence[str] = ()
) -> str:
    """Lay out a command's result for the terminal. Empty sections are omitted.

    `fields` holds paragraphs by label, and `table` the lines from `format_table`.
    """
    label_width = max([_MIN_LABEL_WIDTH, *(len(label) + 1 for label in fields)])
    sections = [
        [title],
        [_wrap_paragraph(label, text, label_width) for label, text in fields.items()],
        table,
        [_wrap_paragraph("Note", note, _MIN_LABEL_WIDTH) for note in notes],
    ]
    return _replace_control_characters("\n\n".join("\n".join(lines) for lines in sections if lines))


def _wrap_paragraph(label: str, text: str, label_width: int) -> str:
    return textwrap.fill(
        text,
        _LINE_WIDTH,
        initial_indent=_INDENT + label.ljust(label_width),
        subsequent_indent=_INDENT + " " * label_width,
        break_on_hyphens=False,
    )


def _replace_control_characters(text: str) -> str:
    """Prevent names from users' files from injecting terminal escape sequences."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)
