"""Rendering of self-contained HTML reports, which need no network access or other files."""

from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flexhall.reports.terminal import format_hours, format_percent
from flexhall.utils.files import PathLike
from flexhall.utils.outputs import OutputKind, write_output
from flexhall.utils.text import format_count


def write_html_report(
    path: PathLike, kind: OutputKind, template: str, filters: dict[str, Any], **context: Any
) -> None:
    write_output(path, kind, render_template(template, filters, **context))


def render_template(template: str, filters: dict[str, Any], **context: Any) -> str:
    """Render a Jinja template from `reports/templates`, with autoescaping.

    The filters `count_of`, `hours` and `percent` and the variable `version` are always available.
    """
    environment = Environment(
        loader=PackageLoader("flexhall.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        filters, count_of=format_count, hours=format_hours, percent=format_percent
    )
    return environment.get_template(template).render(version=version("flexhall"), **context)


def inline_svg(svg: str) -> Markup:
    """Strip the XML prolog and mark the SVG as safe HTML. Matplotlib has escaped its text."""
    return Markup(svg[svg.index("<svg") :])
