"""Parse and validate the values of command-line arguments."""

import flexhall
from flexhall.errors import InputError


def parse_name_value_pairs(arguments: list[str] | None) -> dict[str, str]:
    """Parse NAME=VALUE arguments. A name may contain "=", and may repeat with the same value."""
    values_by_name: dict[str, str] = {}
    for argument in arguments or []:
        name, _, value = argument.rpartition("=")
        if not name:
            raise InputError(f"{argument!r} is not NAME=VALUE; quote a name that contains spaces")
        if values_by_name.setdefault(name, value) != value:
            raise InputError(
                f"{name} is specified twice, as {values_by_name[name]!r} and {value!r}; remove one"
            )
    return values_by_name


def load_metered_site(site_source: str, context_arguments: list[str] | None) -> "flexhall.Site":
    """Load a site, and linearize its cooling model at the `--context` values if it has one."""
    site = flexhall.load_site(site_source)
    return flexhall.at_meter(site, parse_name_value_pairs(context_arguments))
