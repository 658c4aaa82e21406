"""The size of a study, and the validation of its options."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flexhall.errors import InputError
from flexhall.utils.spelling import format_spelling_hint

# Maps a study's name for each acquisition function to the optimizer's name.
ACQUISITIONS = {"ei": "logei", "ucb": "paper-ucb"}

_MIN_INITIAL_POINTS = 3
_MAX_POINTS = 1000
_MIN_TRIALS = 2
_MAX_TRIALS = 1000


@dataclass(frozen=True)
class StudyProtocol:
    """The number and the length of each method's runs."""

    initial_count: int  # random points at the start of each run
    iteration_count: int  # points that the model then selects
    trial_count: int  # runs of each method, from different random points
    training_step_share: float  # the neural models run this share of the DMKL paper's steps
    seed: int = 0


# A plan is compared as text on resuming, so `training_step_share=1` must remain an integer.
_PRESETS = {
    "paper": StudyProtocol(
        initial_count=20, iteration_count=100, trial_count=5, training_step_share=1
    ),
    "quick": StudyProtocol(
        initial_count=10, iteration_count=20, trial_count=3, training_step_share=0.05
    ),
}


def resolve_protocol(
    preset: str, *, initial: int | None, iterations: int | None, trials: int | None, seed: int
) -> StudyProtocol:
    """Override the preset with each option that is not None, and validate the result."""
    validate_choices("preset", [preset], _PRESETS)
    defaults = _PRESETS[preset]
    initial = defaults.initial_count if initial is None else initial
    iterations = defaults.iteration_count if iterations is None else iterations
    trials = defaults.trial_count if trials is None else trials

    _validate_range("initial", initial, _MIN_INITIAL_POINTS, _MAX_POINTS - 1)
    _validate_range("iterations", iterations, 1, _MAX_POINTS - _MIN_INITIAL_POINTS)
    if initial + iterations > _MAX_POINTS:
        raise InputError(
            f"initial + iterations must be at most {_MAX_POINTS}, got {initial} + {iterations}"
        )
    _validate_range("trials", trials, _MIN_TRIALS, _MAX_TRIALS)
    if seed < 0:
        raise InputError(f"seed must be at least 0, got {seed}")
    return StudyProtocol(
        initial_count=initial,
        iteration_count=iterations,
        trial_count=trials,
        training_step_share=defaults.training_step_share,
        seed=seed,
    )


def validate_choices(parameter: str, names: Sequence[str], choices: Collection[str]) -> None:
    """Require at least one name, and that every name is among `choices`."""
    if not names:
        raise InputError(f"{parameter} must not be empty; choose from {', '.join(choices)}")
    for name in names:
        if name not in choices:
            hint = format_spelling_hint(name, choices)
            raise InputError(f"unknown name {name!r} in {parameter}; {hint}")


def _validate_range(parameter: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{parameter} must be in [{low}, {high}], got {value}")
