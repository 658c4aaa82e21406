"""The base class of the site file's tables, and functions that declare their keys."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator


class Section(BaseModel):
    """An immutable table of the site file that rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):  # pydantic would coerce true to 1
            raise ValueError("must not be a boolean")
        return value


def define_key(description: str, default: Any = ..., **field_options: Any) -> Any:
    """Declare a key, which is required unless it has a default. See `pydantic.Field` for options.

    `description` appears by itself in the site-file reference, in the comments of `flexhall init`
    and in validation errors.
    """
    return Field(default, description=description, **field_options)


def define_advanced_key(description: str, example: Any, **field_options: Any) -> Any:
    """Declare a key that defaults to None, and is then omitted from stored traces and samples."""
    return define_key(
        description,
        default=None,
        examples=[example],
        exclude_if=lambda value: value is None,
        **field_options,
    )


def define_advanced_table(section_type: type[Section]) -> Any:
    """Declare a table that always exists, but is omitted from stored files unless a key is set."""
    return Field(default_factory=section_type, exclude_if=lambda table: not table.model_fields_set)


def list_sections(root_type: type[Section]) -> dict[str, type[Section]]:
    """Map the dotted name of each table nested in `root_type` to its type. The root is ""."""
    section_types = {"": root_type}
    for key, field in root_type.model_fields.items():
        for field_type in (field.annotation, *get_args(field.annotation)):
            if isinstance(field_type, type) and issubclass(field_type, Section):
                for nested_name, nested_type in list_sections(field_type).items():
                    section_types[f"{key}.{nested_name}".rstrip(".")] = nested_type
    return section_types
