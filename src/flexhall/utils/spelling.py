"""Spelling hints for error messages about an unknown name."""

from collections.abc import Iterable
from difflib import get_close_matches


def find_closest_name(
    name: str, known_names: Iterable[str], min_similarity: float = 0.6
) -> str | None:
    """Return the known name most similar to `name`, ignoring case, or None if none is similar.

    Similarity is the `difflib.SequenceMatcher` ratio, from 0 to 1.
    """
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    matches = get_close_matches(name.lower(), names_by_lowercase, n=1, cutoff=min_similarity)
    return names_by_lowercase[matches[0]] if matches else None


def format_spelling_hint(name: str, known_names: Iterable[str]) -> str:
    """Suggest the known name closest to an unknown `name`, or else list all known names."""
    unique_names = list(dict.fromkeys(known_names))
    if closest_name := find_closest_name(name, unique_names):
        return f"did you mean {closest_name!r}?"
    return f"choose from {', '.join(unique_names)}"
