"""The callback through which long computations report their progress."""

from collections.abc import Callable
from typing import TypeAlias

# Receives a description of the current stage, and the completed share of it from 0 to 1.
ProgressCallback: TypeAlias = Callable[[str, float], None]


def ignore_progress(stage: str, completed_share: float) -> None:
    """Do nothing. This is the `ProgressCallback` for callers that pass none."""
