"""Name normalization, and formatting of numbers, counts, lists and CSV cells."""

import re
from collections.abc import Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def normalize_name(name: str, preserved_characters: str = "") -> str:
    """Convert a name to lowercase words joined by underscores: "Age (s)" becomes "age_s".

    Punctuation in `preserved_characters` is not treated as a word separator.
    """
    separators = rf"(?:[^\w{re.escape(preserved_characters)}]|_)+"
    return re.sub(separators, "_", name.lower()).strip("_")


def compact_name(name: str) -> str:
    """Normalize a name and remove its underscores, so that "JobType" matches "job_type"."""
    return normalize_name(name).replace("_", "")


def format_number(value: float) -> str:
    """Format with four significant digits, or as a whole number from 1,000 up."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format a count with its noun: "1 job", "1,200 jobs". `plural` defaults to `noun` + "s"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def format_list(names: Sequence[str], max_count: int = 6) -> str:
    """Join names as "a, b and c". A list longer than `max_count` ends like "and 3 more"."""
    items = list(names)
    if len(items) > max_count:
        omitted_count = len(items) - max_count + 1
        items = [*items[: max_count - 1], f"{omitted_count} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def escape_spreadsheet_formula(cell: str) -> str:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_PREFIXES) else cell
