"""A study's terminal summary, HTML report and figures."""

import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from flexhall.cooling.study.results import Study
from flexhall.reports.cooling.summary import format_context, format_estimate
from flexhall.reports.html import inline_svg, write_html_report
from flexhall.reports.plotting import BLUE, DARK_GREY, GREEN, GREY, LIGHT_BLUE, RED, open_figure
from flexhall.reports.terminal import format_percent, format_summary, format_table
from flexhall.utils.arrays import FloatArray
from flexhall.utils.files import PathLike
from flexhall.utils.output_kinds import STUDY_REPORT
from flexhall.utils.text import format_count, format_number


class _ConvergenceFigure(NamedTuple):
    title: str
    models: tuple[str, ...]
    acquisitions: tuple[str, ...]


_MAX_AXIS_LABEL_LENGTH = 50
_AMBER = "#e0a526"
_PURPLE = "#8250b5"
_MODEL_COLORS = {
    "dmkl": BLUE,
    "dmkl-paper": GREEN,
    "gp": DARK_GREY,
    "dkl": RED,
    "hmc": _AMBER,
    "ensemble": _PURPLE,
    "gp-max": RED,
    "gp-min": _AMBER,
    "gp-forest": _PURPLE,
}
_DMKL_MODELS = ("dmkl", "dmkl-paper")
_ALGORITHM_MODELS = (*_DMKL_MODELS, "gp", "dkl", "hmc", "ensemble")
_MEAN_FUNCTION_MODELS = (*_DMKL_MODELS, "gp-max", "gp-min", "gp-forest")

# Numbered as in the DMKL paper.
_CONVERGENCE_FIGURES = [
    _ConvergenceFigure("Fig. 4. DMKL with each acquisition", _DMKL_MODELS, ("ei", "ucb")),
    _ConvergenceFigure("Fig. 5. The algorithms with EI", _ALGORITHM_MODELS, ("ei",)),
    _ConvergenceFigure("Fig. 6. The algorithms with UCB", _ALGORITHM_MODELS, ("ucb",)),
    _ConvergenceFigure("Fig. 7. The mean functions with EI", _MEAN_FUNCTION_MODELS, ("ei",)),
    _ConvergenceFigure("Fig. 8. The mean functions with UCB", _MEAN_FUNCTION_MODELS, ("ucb",)),
]


def format_study_summary(name: str, study: Study) -> str:
    rows = {
        f"{method.model}, {method.acquisition}": [
            format_estimate(method.best),
            format_number(method.mean_value.expected),
            "" if method.outside_share is None else f"{method.outside_share:.0%}",
            f"{method.seconds_per_step:.2f}",
        ]
        for method in study.methods
    }
    table = format_table(
        ["best value (95% interval)", "mean value", "out of range", "s per step"], rows
    )
    fields = {"Method": _describe_protocol(study)}
    return format_summary(f"Study of {name}", fields, table, study.notes)


def study_report(path: PathLike, study: Study, name: str = "a function") -> None:
    """Write a study's results and the DMKL paper's figures as a self-contained HTML file.

    Args:
        path: The file to write.
        study: The result of `study`.
        name: What was optimized, for the title "Study of ...".
    """
    convergence_svgs = {
        figure.title: inline_svg(svg)
        for figure in _CONVERGENCE_FIGURES
        if (svg := _plot_convergence(study, figure))
    }
    write_html_report(
        path,
        STUDY_REPORT,
        "study.html",
        {"number": format_number, "estimate": format_estimate},
        name=name,
        study=study,
        protocol=_describe_protocol(study),
        steps_svg=inline_svg(_plot_optimization_steps(study)),
        convergence_svgs=convergence_svgs,
    )


def _describe_protocol(study: Study) -> str:
    protocol = (
        f"{study.trials} trials, each with {format_count(study.initial, 'random point')} and "
        f"{format_count(study.iterations, 'iteration')}, from seed {study.seed}."
    )
    if study.twin_error_share is None:
        return protocol
    context_clause = f", with {format_context(study.context)}" if study.context else ""
    return (
        f"{protocol} The objective is the power of a digital twin{context_clause}. The twin was "
        "trained on alternate days of the log, and has an error of "
        f"{format_percent(study.twin_error_share)} on the other days, which are the optimizer's "
        "history."
    )


def _plot_convergence(study: Study, figure: _ConvergenceFigure) -> str | None:
    """Plot the best value by iteration, or return None if the study ran none of the methods."""
    methods = [
        method
        for method in study.methods
        if method.model in figure.models and method.acquisition in figure.acquisitions
    ]
    if not methods:
        return None
    methods.sort(key=lambda method: (figure.models.index(method.model), method.acquisition))
    svg = io.StringIO()
    with open_figure(svg, height_in=3.4) as axes:
        for method in methods:
            color = _MODEL_COLORS[method.model]
            label = method.model
            if len(figure.acquisitions) > 1:
                label += f", {method.acquisition}"
            line_style = "-" if method.acquisition == figure.acquisitions[0] else "--"
            mean = [point.expected for point in method.curve]
            low = [point.low for point in method.curve]
            high = [point.high for point in method.curve]
            axes.plot(mean, line_style, color=color, linewidth=1.4, label=label)
            axes.fill_between(range(len(mean)), low, high, color=color, alpha=0.12, linewidth=0)
        axes.set(xlabel="iteration", ylabel="best value so far", xlim=(0, study.iterations))
        axes.locator_params("x", integer=True)
    return svg.getvalue()


def _plot_optimization_steps(study: Study) -> str:
    """Plot the DMKL paper's Fig. 2: the posterior and the EI along one setpoint, by step."""
    positions = np.array(study.slice["places"])
    objective_values = np.array(study.slice["values"])
    steps = study.slice["steps"]
    svg = io.StringIO()
    with open_figure(svg, 1.3 * len(steps), nrows=len(steps), ncols=2, sharex=True) as grid:
        for step_index, step in enumerate(steps):
            posterior_axes, ei_axes = grid[step_index]
            _draw_posterior(posterior_axes, step, positions, objective_values)
            _draw_expected_improvement(ei_axes, step["ei"], positions)
            posterior_axes.set(ylabel=f"step {step_index + 1}")
            if step_index > 0:  # the legend lists each series once
                for line in [*posterior_axes.lines, *ei_axes.lines]:
                    line.set_label("_nolegend_")
        for axes in grid[-1]:
            axes.set(xlabel=study.slice["setpoint"][:_MAX_AXIS_LABEL_LENGTH])
    return svg.getvalue()


def _draw_posterior(
    axes: Axes, step: dict[str, Any], positions: FloatArray, objective_values: FloatArray
) -> None:
    mean, low, high = step["band"]
    observed_indices = step["seen"]
    axes.fill_between(positions, low, high, color=LIGHT_BLUE, linewidth=0)
    axes.plot(positions, mean, color=BLUE, linewidth=1.2, label="posterior, with 95% band")
    axes.plot(positions, objective_values, "--", color=GREY, linewidth=1.2, label="objective")
    observations = (positions[observed_indices], objective_values[observed_indices])
    axes.plot(*observations, ".", color=DARK_GREY, label="observations")


def _draw_expected_improvement(axes: Axes, ei_values: list[float], positions: FloatArray) -> None:
    axes.fill_between(positions, ei_values, color=GREEN, alpha=0.5, linewidth=0)
    axes.axvline(positions[np.argmax(ei_values)], color=RED, label="next point: maximum EI")
    axes.set(yticks=[], ylabel="EI")
