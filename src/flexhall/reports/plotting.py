"""Create SVG figures in the Matplotlib style and colors that all reports share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

DARK_GREY = "#1f2933"
GREY = "#8793a0"
BLUE = "#1f63a8"
LIGHT_BLUE = "#cfe0f2"
GREEN = "#2b8a6e"
RED = "#c2412d"

_FIGURE_WIDTH_IN = 8.6
_RC_PARAMS = {
    "svg.fonttype": "none",  # write text elements, not glyph outlines
    "svg.hashsalt": "flexhall",  # make element ids, and so the file, reproducible
    "text.parse_math": False,  # a $ in a label is a dollar sign
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "date.converter": "concise",
}


@contextmanager
def open_figure(svg: io.StringIO, height_in: float, **subplot_options: Any) -> Iterator[Any]:
    """Yield the axes of a new figure. On exit, add a legend and write the figure to `svg`.

    `subplot_options` go to `Figure.subplots`, which returns one `Axes` or an array of them.
    """
    with mpl.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        figure = Figure(figsize=(_FIGURE_WIDTH_IN, height_in), layout="constrained")
        yield figure.subplots(**subplot_options)
        if any(axes.get_legend_handles_labels()[0] for axes in figure.axes):
            figure.legend(loc="outside upper left", ncols=4)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
