"""Render a site as a TOML file, with the schema's descriptions as comments."""

import json
import textwrap
from typing import Any, get_origin

from pydantic.fields import FieldInfo

from flexhall.config.section import Section, list_sections
from flexhall.config.site import FORMAT_VERSION, Site

_FILE_HEADER = "# A flexhall site file. Remove the # before a key to set it."
_COMMENT_WIDTH = 96

# These tables describe one installation, so they are not copied to a new site file.
_INSTALLATION_TABLES = ("mqtt", "serve", "follow")


def format_site_file(site: Site) -> str:
    """Render a site as TOML with each key's description. Unset keys appear commented out."""
    site = site.model_copy(update={"format_version": FORMAT_VERSION})
    if site.cooling:  # the new site must not share the original's database
        site = site.replace_database(None)
    lines = [_FILE_HEADER, "", *_format_documented_keys(site)]
    for table_name in list_sections(Site):
        if not _should_write_table(site, table_name):
            continue
        heading = _format_heading(table_name)
        for index, entry in enumerate(_get_table_entries(site, table_name)):
            if index == 0:
                lines += [heading, "", *_format_documented_keys(entry)]
            else:
                lines += [heading, *_format_explicit_keys(entry), ""]
    return "\n".join(lines)


def _should_write_table(site: Site, table_name: str) -> bool:
    if table_name == "" or table_name in _INSTALLATION_TABLES:
        return False
    return site.cluster is not None or table_name.startswith("cooling")


def _get_table_entries(site: Site, table_name: str) -> list[Section]:
    """Look up a dotted table name. A plain table has one entry, and an absent table has none."""
    table: Any = site
    for key in table_name.split("."):
        table = getattr(table, key)
        if table is None:
            return []
    return table if isinstance(table, list) else [table]


def _get_value_fields(section_type: type[Section]) -> dict[str, FieldInfo]:
    """Return the fields of `section_type` that are not nested tables."""
    nested_tables = list_sections(section_type)
    return {
        key: field for key, field in section_type.model_fields.items() if key not in nested_tables
    }


def _format_heading(table_name: str) -> str:
    parent_name, _, key = table_name.rpartition(".")
    annotation = list_sections(Site)[parent_name].model_fields[key].annotation
    return f"[[{table_name}]]" if get_origin(annotation) is list else f"[{table_name}]"


def _format_documented_keys(section: Section) -> list[str]:
    """Return the lines of every key, each with its description above and a blank line below."""
    lines = []
    for key, field in _get_value_fields(type(section)).items():
        lines += textwrap.wrap(
            field.description or "", _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# "
        )
        lines += [_format_assignment(section, key, field), ""]
    return lines


def _format_explicit_keys(section: Section) -> list[str]:
    """Return one line for each key that was set explicitly."""
    return [
        _format_assignment(section, key, field)
        for key, field in _get_value_fields(type(section)).items()
        if key in section.model_fields_set
    ]


def _format_assignment(section: Section, key: str, field: FieldInfo) -> str:
    """Format `key = value`. An unset key is commented out, with its default or an example."""
    value = getattr(section, key)
    is_set = key in section.model_fields_set and value is not None
    if value is None:
        value = field.examples[0] if field.examples else ""
    assignment = f"{key} = {_format_toml_value(value)}"
    if key in (getattr(section, "assumed", None) or []):
        assignment += "  # assumed"
    return assignment if is_set else f"# {assignment}"


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        items = (
            f"{_format_toml_key(key)} = {_format_toml_value(item)}" for key, item in value.items()
        )
        return f"{{ {', '.join(items)} }}"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)  # JSON strings, numbers and arrays are valid TOML


def _format_toml_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _format_toml_value(key)
