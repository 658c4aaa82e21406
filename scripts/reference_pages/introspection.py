"""Read signatures, fields and annotations from the source of functions and classes.

The source is parsed, instead of calling `typing.get_type_hints`, because that would expand type
aliases and fail on names that are imported only under `TYPE_CHECKING`.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from reference_pages.docstrings import parse_docstring


@dataclass(frozen=True)
class Variable:
    """A parameter or an attribute. `annotation` is source text, and may be empty."""

    name: str
    annotation: str
    description: str
    module_name: str


def parse_definition(definition: Any) -> Any:
    """Return the syntax tree of a function or class."""
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def format_annotation(node: ast.expr | None) -> str:
    if node is None:
        return ""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):  # a forward reference
        return node.value
    return ast.unparse(node)


def get_return_annotation(function: Callable[..., Any]) -> str:
    return format_annotation(parse_definition(function).returns)


def list_parameters(function: Callable[..., Any], descriptions: dict[str, str]) -> list[Variable]:
    """List the parameters other than `self` and `cls`. Variadic names start with `*` or `**`."""
    node = parse_definition(function).args
    argument_nodes = {child.arg: child for child in ast.walk(node) if isinstance(child, ast.arg)}
    parameters = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in ("self", "cls"):
            continue
        prefix = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(
            parameter.kind, ""
        )
        parameters.append(
            Variable(
                name=prefix + name,
                annotation=format_annotation(argument_nodes[name].annotation),
                description=descriptions.get(name, ""),
                module_name=function.__module__,
            )
        )
    return parameters


def list_attributes(cls: type) -> list[Variable]:
    """List the public annotated fields and properties of `cls`, including inherited ones."""
    descriptions: dict[str, str] = {}
    attributes: dict[str, Variable] = {}
    for base in _list_project_bases(cls):
        descriptions |= parse_docstring(base.__doc__).attributes
        attributes |= {attribute.name: attribute for attribute in _iterate_attributes(base)}
    for name in descriptions:  # also include the attributes that are only assigned in `__init__`
        attributes.setdefault(name, Variable(name, "", "", cls.__module__))
    return [
        dataclasses.replace(attribute, description=descriptions.get(name, attribute.description))
        for name, attribute in attributes.items()
        if not name.startswith("_")
    ]


def list_methods(cls: type) -> dict[str, Callable[..., Any]]:
    """Return the public methods of `cls` by name, including inherited ones."""
    methods = {}
    for base in _list_project_bases(cls):
        for name, member in vars(base).items():
            function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
            if inspect.isfunction(function) and _is_public(name, function):
                methods[name] = function
    return methods


def _is_public(name: str, function: Callable[..., Any]) -> bool:
    """Sphinx's marker `:meta private:` hides a method that only other modules call."""
    return not name.startswith("_") and ":meta private:" not in (function.__doc__ or "")


def is_record_type(value: object) -> bool:
    """Return whether `value` is one of flexhall's dataclasses or named tuples.

    Callable dataclasses, such as networks, are functions and not records.
    """
    if not isinstance(value, type) or not _is_project_class(value) or issubclass(value, Callable):
        return False
    return dataclasses.is_dataclass(value) or issubclass(value, tuple)


def resolve_annotation(annotation: str, module_name: str) -> list[object]:
    """Return the objects that the names in `annotation` refer to, in the module's namespace."""
    namespace = vars(sys.modules[module_name])
    imports = _list_imports(module_name)
    resolved = []
    for name in re.findall(r"\w+", annotation):
        if name in namespace:
            resolved.append(namespace[name])
        elif name in imports:
            source_module, source_name = imports[name]
            resolved.append(getattr(importlib.import_module(source_module), source_name, None))
    return resolved


@cache
def _list_imports(module_name: str) -> dict[str, tuple[str, str]]:
    """Map each name that a module imports from flexhall to its source module and original name."""
    tree = ast.parse(inspect.getsource(sys.modules[module_name]))
    return {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("flexhall")
        for alias in node.names
    }


def _is_project_class(cls: type) -> bool:
    return cls.__module__.startswith("flexhall")


def _list_project_bases(cls: type) -> list[type]:
    """List flexhall's classes in the method resolution order of `cls`, base classes first."""
    return [base for base in reversed(cls.__mro__) if _is_project_class(base)]


def _iterate_attributes(cls: type) -> Iterator[Variable]:
    """Yield the annotated fields and the properties that the body of `cls` defines."""
    for node in parse_definition(cls).body:
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            yield Variable(name, format_annotation(node.annotation), "", cls.__module__)
        elif isinstance(node, ast.FunctionDef) and _is_property(vars(cls).get(node.name)):
            summary = parse_docstring(ast.get_docstring(node)).summary
            yield Variable(node.name, format_annotation(node.returns), summary, cls.__module__)


def _is_property(member: object) -> bool:
    return isinstance(member, property | cached_property)
