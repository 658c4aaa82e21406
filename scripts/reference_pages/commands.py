"""The command page, from the Typer application."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from flexhall.cli import app
from reference_pages.markdown import Page, compute_anchor, format_code

_INTRODUCTION = """
`flexhall COMMAND --help` prints the same information, and `flexhall --version` prints the version.
See also the [conventions](conventions.md) for output, exit statuses and time formats.
"""


def build_commands_page() -> Page:
    page = Page("Commands", _INTRODUCTION)
    commands = dict(_iterate_commands("flexhall", typer.main.get_command(app)))
    index_rows = [
        [f"[`{name}`](#{compute_anchor(name)})", _get_help(command).partition("\n\n")[0]]
        for name, command in commands.items()
    ]
    page.add_table(["Command", "Summary"], index_rows)
    for name, command in commands.items():
        _add_command(page, name, command)
    return page


def _iterate_commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """Yield the full name and the object of each command that is not a group."""
    if not hasattr(command, "commands"):
        yield name, command
        return
    for subcommand_name, subcommand in command.commands.items():
        yield from _iterate_commands(f"{name} {subcommand_name}", subcommand)


def _add_command(page: Page, name: str, command: Any) -> None:
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    page.add_heading(2, format_code(name))
    page.add_code("text", _format_usage(name, parameters))
    page.add_text(page.require_description(name, _get_help(command)))
    rows = []
    for parameter in parameters:
        syntax = _format_syntax(parameter)
        description = page.require_description(f"{name} {syntax}", parameter.help)
        rows.append([format_code(syntax), _format_default(parameter), description])
    page.add_table(["Argument or option", "Default", "Description"], rows)


def _get_help(command: Any) -> str:
    return inspect.cleandoc(command.help or "")


def _format_usage(name: str, parameters: list[Any]) -> str:
    words = [name]
    for parameter in parameters:
        if parameter.required:
            words.append(_format_syntax(parameter))
        elif parameter.param_type_name == "argument":
            words.append(f"[{_format_syntax(parameter)}]")
    if any(p.param_type_name == "option" and not p.required for p in parameters):
        words.append("[OPTIONS]")
    return " ".join(words)


def _format_syntax(parameter: Any) -> str:
    """Format a parameter as it is typed, such as `SITE`, `--json` or `--prices FILE...`."""
    metavar = (parameter.metavar or parameter.name.upper()).strip("[]")
    is_repeatable = parameter.multiple or parameter.nargs == -1
    if is_repeatable and not metavar.endswith("..."):
        metavar += "..."
    if parameter.param_type_name == "argument":
        return metavar
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {metavar}"


def _format_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if parameter.default is None or parameter.default is False:
        return ""
    if parameter.default is True:
        return format_code(parameter.opts[0])
    return format_code(str(parameter.default))
