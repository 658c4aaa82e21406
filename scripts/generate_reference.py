"""Generate the API, command and site-file pages of docs/reference/ from the source.

Run `make docs` after changing a public docstring, an option or a site key. The script also lists
every public name that has no description.
"""

import sys
from pathlib import Path

from reference_pages.api import build_api_page
from reference_pages.commands import build_commands_page
from reference_pages.markdown import Page
from reference_pages.site_file import build_site_file_page

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"


def build_pages() -> dict[str, Page]:
    """Return the generated pages by file name."""
    return {
        "api.md": build_api_page(),
        "commands.md": build_commands_page(),
        "site-file.md": build_site_file_page(),
    }


def main() -> None:
    for file_name, page in build_pages().items():
        (OUTPUT_DIRECTORY / file_name).write_text(page.render_text(), encoding="utf-8")
        for name in page.undocumented_names:
            print(f"{file_name}: {name} has no description", file=sys.stderr)


if __name__ == "__main__":
    main()
