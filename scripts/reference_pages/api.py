"""The Python API page, from the signatures and docstrings of the exported names."""

import ast
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from pydantic import BaseModel

import flexhall
import flexhall.optimize
from reference_pages.docstrings import Docstring, parse_docstring
from reference_pages.introspection import (
    Variable,
    get_return_annotation,
    is_record_type,
    list_attributes,
    list_methods,
    list_parameters,
    parse_definition,
    resolve_annotation,
)
from reference_pages.markdown import Page, compute_anchor, format_code

_INTRODUCTION = """
See also the [conventions](conventions.md) for common arguments, times and errors, and the
[glossary](glossary.md) for terms and units.
"""
_RESULT_TYPES_INTRODUCTION = """\
The functions and classes above return or contain these types. They are not exported by name."""
_MAX_SIGNATURE_WIDTH = 100


def build_api_page() -> Page:
    exports = {module: _list_exports(module) for module in (flexhall, flexhall.optimize)}
    definitions = [value for values in exports.values() for value in values]
    result_types = _find_result_types(definitions)
    writer = _ApiWriter(Page("Python API", _INTRODUCTION), [*definitions, *result_types])

    for module, values in exports.items():
        writer.page.add_heading(2, f"Module `{module.__name__}`")
        writer.add_index(values)
        for value in values:
            if inspect.isclass(value):
                writer.add_exported_class(value)
            else:
                writer.add_function(value, value.__name__, heading_level=3)

    writer.page.add_heading(2, "Result types")
    writer.page.add_text(_RESULT_TYPES_INTRODUCTION)
    for result_type in result_types:
        writer.add_result_type(result_type)
    return writer.page


def _list_exports(module: ModuleType) -> list[Any]:
    """List a module's exported functions and then its classes, each in alphabetical order."""
    values = [getattr(module, name) for name in sorted(module.__all__)]
    return sorted(values, key=inspect.isclass)


def _find_result_types(definitions: list[Any]) -> list[type]:
    """Find the unexported record types that return and field annotations lead to."""
    visited = list(definitions)
    pending = list(definitions)
    while pending:
        definition = pending.pop()
        for value in _list_referenced_values(definition, is_exported=definition in definitions):
            if is_record_type(value) and value not in visited:
                visited.append(value)
                pending.append(value)
    return sorted(visited[len(definitions) :], key=lambda cls: cls.__name__)


def _list_referenced_values(definition: Any, is_exported: bool) -> list[object]:
    """Resolve the return and field annotations that the page shows for a function or class."""
    if not inspect.isclass(definition):
        return resolve_annotation(get_return_annotation(definition), definition.__module__)
    values = []
    for attribute in _list_documented_attributes(definition):
        values += resolve_annotation(attribute.annotation, attribute.module_name)
    if is_exported:
        for method in list_methods(definition).values():
            values += _list_referenced_values(method, is_exported)
    return values


def _list_documented_attributes(cls: type) -> list[Variable]:
    """List a class's attributes. Those of `Site` are on the site-file page instead."""
    return [] if issubclass(cls, BaseModel) else list_attributes(cls)


def _format_title(definition: Any) -> str:
    name = definition.__name__
    return f"class `{name}`" if inspect.isclass(definition) else f"`{name}()`"


def _format_link(definition: Any) -> str:
    return f"[`{definition.__name__}`](#{compute_anchor(_format_title(definition))})"


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    """Format a call signature without annotations, with one parameter per line if it is long."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    signature = f"{name}{inspect.Signature(parameters)}"
    if len(signature) <= _MAX_SIGNATURE_WIDTH:
        return signature
    items = [str(parameter) for parameter in parameters]
    kinds = [parameter.kind for parameter in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        items.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return "\n".join([f"{name}(", *(f"    {item}," for item in items), ")"])


class _ApiWriter:
    """Add entries to `page`, with links to the classes among `definitions`."""

    def __init__(self, page: Page, definitions: Iterable[Any]) -> None:
        self.page = page
        self._classes = [value for value in definitions if inspect.isclass(value)]

    def add_index(self, definitions: list[Any]) -> None:
        rows = [
            [_format_link(definition), parse_docstring(definition.__doc__).summary]
            for definition in definitions
        ]
        self.page.add_table(["Name", "Summary"], rows)

    def add_function(self, function: Callable[..., Any], name: str, heading_level: int) -> None:
        docstring = parse_docstring(function.__doc__)
        self.page.add_heading(heading_level, f"`{name}()`")
        self._add_signature(name, function)
        self.page.add_text(self.page.require_description(name, docstring.text))
        self._add_variables("Parameter", name, list_parameters(function, docstring.arguments))
        annotation = get_return_annotation(function)
        if annotation not in ("", "None"):
            return_type = self._format_type(annotation, function.__module__)
            self.page.add_text(f"**Returns** {return_type}. {docstring.returns}".strip())
        self._add_exceptions(docstring)

    def add_exported_class(self, cls: type) -> None:
        self.add_result_type(cls)
        if issubclass(cls, BaseModel):
            self.page.add_text("Its attributes are the keys of the [site file](site-file.md).")
        elif "__init__" in vars(cls) and not is_record_type(cls):
            self._add_constructor(cls)
        self._add_exceptions(parse_docstring(cls.__doc__))
        for method_name, method in list_methods(cls).items():
            self.add_function(method, f"{cls.__name__}.{method_name}", heading_level=4)

    def add_result_type(self, cls: type) -> None:
        """Add a class's heading, description and attributes."""
        # Dataclasses and named tuples without a docstring have a generated `__doc__`.
        has_docstring = ast.get_docstring(parse_definition(cls)) is not None
        text = parse_docstring(cls.__doc__).text if has_docstring else ""
        self.page.add_heading(3, _format_title(cls))
        self.page.add_text(self.page.require_description(cls.__name__, text))
        self._add_variables("Attribute", cls.__name__, _list_documented_attributes(cls))

    def _add_signature(self, name: str, function: Callable[..., Any]) -> None:
        # ruff also formats code in Markdown, and prefers double quotes to those of `repr`.
        self.page.add_code("python", _format_signature(name, function).replace("'", '"'))

    def _add_constructor(self, cls: type) -> None:
        constructor = vars(cls)["__init__"]
        descriptions = parse_docstring(cls.__doc__).arguments
        descriptions |= parse_docstring(constructor.__doc__).arguments
        self._add_signature(cls.__name__, constructor)
        self._add_variables("Parameter", cls.__name__, list_parameters(constructor, descriptions))

    def _add_variables(self, column_title: str, owner_name: str, variables: list[Variable]) -> None:
        rows = []
        for variable in variables:
            qualified_name = f"{owner_name}.{variable.name}"
            rows.append(
                [
                    format_code(variable.name),
                    self._format_type(variable.annotation, variable.module_name),
                    self.page.require_description(qualified_name, variable.description),
                ]
            )
        self.page.add_table([column_title, "Type", "Description"], rows)

    def _add_exceptions(self, docstring: Docstring) -> None:
        for exception_name, description in docstring.raises.items():
            self.page.add_text(f"**Raises** `{exception_name}`. {description}")

    def _format_type(self, annotation: str, module_name: str) -> str:
        """Format an annotation as code, linked to the first class in it that the page documents."""
        for value in resolve_annotation(annotation, module_name):
            if any(value is cls for cls in self._classes):
                return f"[`{annotation}`](#{compute_anchor(_format_title(value))})"
        return format_code(annotation)
