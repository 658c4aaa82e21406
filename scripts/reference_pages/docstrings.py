"""A parser for Google-style docstrings."""

import inspect
import re
import textwrap
from dataclasses import dataclass

# A header such as "Args:", followed by indented or blank lines.
_SECTION_PATTERN = re.compile(
    r"^(Args|Attributes|Returns|Raises):\n((?:(?: +.*)?(?:\n|\Z))+)", re.M
)
# "name: description" or "*name (type): description", with indented continuation lines.
_ENTRY_PATTERN = re.compile(r"^\*{0,2}([\w.]+)(?: \(.*?\))?:(.*(?:\n +.*)*)", re.M)


@dataclass(frozen=True)
class Docstring:
    """The free text of a docstring, and its sections. Dictionaries map names to descriptions."""

    text: str
    arguments: dict[str, str]
    attributes: dict[str, str]
    returns: str
    raises: dict[str, str]

    @property
    def summary(self) -> str:
        return self.text.partition("\n\n")[0]


def parse_docstring(docstring: str | None) -> Docstring:
    cleaned = inspect.cleandoc(docstring or "")
    sections = {
        title: textwrap.dedent(body).strip() for title, body in _SECTION_PATTERN.findall(cleaned)
    }
    return Docstring(
        text=_SECTION_PATTERN.sub("", cleaned).strip(),
        arguments=_parse_entries(sections.get("Args", "")),
        attributes=_parse_entries(sections.get("Attributes", "")),
        returns=" ".join(sections.get("Returns", "").split()),
        raises=_parse_entries(sections.get("Raises", "")),
    )


def _parse_entries(section_body: str) -> dict[str, str]:
    return {
        name: " ".join(description.split())
        for name, description in _ENTRY_PATTERN.findall(section_body)
    }
