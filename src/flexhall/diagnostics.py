"""Notes and reasons that carry a machine-readable code."""

from typing import Any, Self


class Diagnostic(str):
    """A note or reason: its English message, with the code and values that produced it.

    Program logic reads `code` and `details`, never the message. Results hold diagnostics in their
    `notes`, `reasons` and similar fields, where they print and serialize as plain strings.

    Attributes:
        code: Stable snake_case identifier of the condition, such as "assumed_signal_period".
        details: The values that the message reports, by name.
    """

    code: str
    details: dict[str, Any]

    def __new__(cls, code: str, message: str, **details: Any) -> Self:
        diagnostic = super().__new__(cls, message)
        diagnostic.code = code
        diagnostic.details = details
        return diagnostic

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        """Support `copy` and `pickle`, which restore `details` from the instance dictionary."""
        return self.code, str(self)
