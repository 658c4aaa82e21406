"""The site-file page, from the pydantic schema."""

import json
from typing import get_origin

from pydantic.fields import FieldInfo

from flexhall.config import Site
from flexhall.config.section import list_sections
from reference_pages.markdown import Page, format_code

_INTRODUCTION = """
A site file is TOML. `flexhall init` writes one with the descriptions below as comments. An unknown
key or an invalid value is an error, and the message says how to fix it. Paths are relative to the
file.

Bidding needs `[cluster]` and `[[job_types]]`, and cooling advice needs `[cooling]`. A site may omit
either. [The simulator](simulator.md#cluster-model) explains how the power and run time keys are
used.
"""


def build_site_file_page() -> Page:
    page = Page("The site file", _INTRODUCTION)
    for table_name, section_type in list_sections(Site).items():
        title = _format_title(table_name)
        nested_tables = list_sections(section_type)
        rows = []
        for key, field in section_type.model_fields.items():
            if key not in nested_tables:
                description = page.require_description(f"{title} {key}", field.description)
                rows.append([format_code(key), _format_default(field), description])
        page.add_heading(2, title)
        page.add_table(["Key", "Default", "Description"], rows)
    return page


def _format_title(table_name: str) -> str:
    """Format a dotted table name as its TOML header. The top level has an empty name."""
    if not table_name:
        return "Top level"
    parent_name, _, key = table_name.rpartition(".")
    annotation = list_sections(Site)[parent_name].model_fields[key].annotation
    return f"`[[{table_name}]]`" if get_origin(annotation) is list else f"`[{table_name}]`"


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default is None:
        return ""
    if isinstance(default, float) and default.is_integer():
        default = int(default)
    return format_code(json.dumps(default))  # the defaults are spelled the same in JSON and TOML
