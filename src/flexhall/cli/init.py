"""The `flexhall init` command."""

import time
from pathlib import Path
from typing import Annotated

from flexhall.cli.options import define_argument, define_option
from flexhall.utils.output_kinds import define_new_file_kind
from flexhall.utils.outputs import validate_outputs, write_output

COOLING_EXAMPLE = "plant"


def write_example_site(
    output_directory: Annotated[Path, define_argument("[DIR]", "Output directory.")] = Path(),
    example_name: Annotated[
        str,
        define_option("--from", "EXAMPLE", "Example site to start from; use plant for cooling."),
    ] = "W6",
) -> None:
    """Write a commented site.toml to edit."""
    from flexhall.config import format_site_file, load_site

    site = load_site(example_name)
    site_path = output_directory / "site.toml"
    log_path = output_directory / "history.csv"
    includes_log = example_name == COOLING_EXAMPLE
    new_file = define_new_file_kind("move it, or specify another directory")
    validate_outputs([(site_path, new_file), (log_path if includes_log else None, new_file)])

    write_output(site_path, new_file, format_site_file(site))
    if includes_log:
        write_output(log_path, new_file, _generate_log_csv())
        print(
            f"Wrote {site_path} and a synthetic log. "
            f"Next: flexhall cooling ingest {site_path} {log_path}"
        )
    else:
        print(
            f"Wrote {site_path}. Enter your own servers, job types and prices, "
            f"then run: flexhall bid {site_path}"
        )


def _generate_log_csv() -> str:
    from flexhall.cooling.example import generate_example_site_log
    from flexhall.cooling.plant import Plant

    return generate_example_site_log(Plant(), end_s=time.time()).to_csv(index=False)
