"""Validate site-file data, and translate pydantic's errors into the file's own terms."""

from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from flexhall.config.section import Section, list_sections
from flexhall.errors import InputError
from flexhall.utils.files import PathLike
from flexhall.utils.spelling import format_spelling_hint

MAX_REPORTED_ERRORS = 10

# For a key with several allowed types, pydantic adds such a label to each error's location.
_UNION_MEMBER_PREFIXES = ("constrained-", "list[", "dict[")

_SectionT = TypeVar("_SectionT", bound=Section)
_KeyPath: TypeAlias = tuple[int | str, ...]


def validate_section(
    section_type: type[_SectionT], data: dict[str, Any], source: PathLike
) -> _SectionT:
    """Build a section from `data`, the keys that the file or function named `source` supplied.

    Raises:
        InputError: With one line for each invalid key, naming its constraint and value.
    """
    try:
        return section_type.model_validate(data)
    except ValidationError as validation_error:
        errors = _drop_irrelevant_union_errors(validation_error.errors())
        # A misspelled key is reported as both unknown and missing; the first is more helpful.
        errors.sort(key=lambda error: error["type"] != "extra_forbidden")
        lines = [
            f"{source}: {_format_error(section_type, data, error)}"
            for error in errors[:MAX_REPORTED_ERRORS]
        ]
        raise InputError("\n".join(lines)) from validation_error


def _get_key_path(error: ErrorDetails) -> _KeyPath:
    """Return the keys and list indices that lead to the invalid value."""
    return tuple(part for part in error["loc"] if not str(part).startswith(_UNION_MEMBER_PREFIXES))


def _drop_irrelevant_union_errors(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Omit "must be a list" and the like where the value has another of the key's allowed types."""
    constraint_paths = [_get_key_path(error) for error in errors if not _is_type_error(error)]

    def is_irrelevant(error: ErrorDetails) -> bool:
        path = _get_key_path(error)
        return _is_type_error(error) and any(
            constraint_path[: len(path)] == path for constraint_path in constraint_paths
        )

    return [error for error in errors if not is_irrelevant(error)]


def _is_type_error(error: ErrorDetails) -> bool:
    return error["type"].endswith("_type")


def _format_error(root_type: type[Section], data: dict[str, Any], error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message = message.partition(", unable to ")[0]  # pydantic's second clause repeats its first
    path = _get_key_path(error)
    if not path:
        return message
    location = _format_location(data, path)
    section_types = list_sections(root_type)
    *parent_keys, key = (part for part in path if isinstance(part, str))
    sibling_fields = section_types.get(".".join(parent_keys), Section).model_fields

    if error["type"] == "extra_forbidden":
        if correct_location := _describe_correct_location(key, section_types):
            return f"{location} belongs {correct_location}"
        return f"{location} is not a known key; {format_spelling_hint(key, sibling_fields)}"
    if error["type"] == "list_type":
        table_name = ".".join([*parent_keys, key])
        if table_name in section_types:
            return f"{location} must be a list; start each entry with [[{table_name}]]"
        return f"{location} must be a list; put it in [brackets]"
    description = (sibling_fields[key].description or "") if key in sibling_fields else ""
    if error["type"] == "missing":
        return f"{location} is missing; add it. {description}"
    if isinstance(error["input"], dict | list):
        return f"{location}: {message}"
    return f"{location} = {error['input']!r} {message}. {description}".rstrip()


def _describe_correct_location(key: str, section_types: dict[str, type[Section]]) -> str | None:
    """Name the first table that accepts `key`, or return None if none does."""
    for table_name, section_type in section_types.items():
        if key in section_type.model_fields:
            return f"under [{table_name}]" if table_name else "above the first table"
    return None


def _format_location(data: Any, path: _KeyPath) -> str:
    """Format a path into `data` as "cluster.servers", or in a list as "job type 'a': nodes"."""
    for depth, part in enumerate(path):
        if isinstance(part, str):
            data = data.get(part) if isinstance(data, dict) else None
            continue
        entry = data[part] if isinstance(data, list) else None
        if not isinstance(entry, dict):
            return f"{'.'.join(map(str, path[:depth]))} entry {part + 1}"
        entry_noun = str(path[depth - 1]).replace("_", " ").removesuffix("s")
        entry_label = f"{entry_noun} {entry.get('name', part + 1)!r}"
        return ": ".join([entry_label, *map(str, path[depth + 1 :])])
    return ".".join(map(str, path))
