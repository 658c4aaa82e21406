"""Substitute values for the placeholders in the site file's URLs and commands."""

import re

from flexhall.errors import FlexhallError

_HOSTNAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9_.-]*"


def fill_placeholders(template: str, **values: object) -> str:
    """Replace each `{name}` with its value. Unlike `str.format`, keep all other braces."""
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", str(value))
    return template


def validate_hostname(hostname: str) -> None:
    """Reject a name that is unsafe in a URL, or in a shell that a program such as ssh starts."""
    if not re.fullmatch(_HOSTNAME_PATTERN, hostname):
        raise FlexhallError(f"hostname must match {_HOSTNAME_PATTERN}, got {hostname!r}")
