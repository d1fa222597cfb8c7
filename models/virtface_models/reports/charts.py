"""Charts as inline SVG, for the self-contained pages of `page.py`. All text given to them is escaped."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from virtface_models.reports.figure_table import rate_text

_GREY = "#7d8597"  # readable on the light page and on the dark


@dataclass(frozen=True)
class Axis:
    """A bound that is not given follows the data. `percent` shows shares from 0 to 1 as percentages."""

    label: str
    log: bool = False
    percent: bool = False
    low: float | None = None
    high: float | None = None


def histogram(
    title: str, groups: Mapping[str, tuple[ArrayLike, ArrayLike]], *, x: Axis, marks: Mapping[str, float] | None = None
) -> Markup:
    """A group is values, and how many each stands for. It is scaled to its own size."""
    bounds = [bound for bound in (x.low, x.high) if bound is not None]
    known = np.concatenate([*(values for values, _ in groups.values()), bounds])
    edges, lines = np.histogram_bin_edges(known[np.isfinite(known)], 60), {}
    for name, (values, weights) in groups.items():
        counts, _ = np.histogram(values, edges, weights=weights)
        lines[name] = (edges.repeat(2), np.pad((counts / max(counts.sum(), 1)).repeat(2), 1))
    return line_chart(title, lines, x=x, y=Axis("Share of the group", percent=True, low=0), marks=marks, filled=True)


def line_chart(
    title: str,
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    x: Axis,
    y: Axis,
    marks: Mapping[str, float] | None = None,
    filled: bool = False,
) -> Markup:
    """`lines` maps a name to its x and y values. `marks` are named vertical lines."""
    from matplotlib import style
    from matplotlib.figure import Figure

    file = io.StringIO()
    # Text stays text, for the browser to set in its own fonts, and a name with dollar signs is no formula.
    settings = {"svg.fonttype": "none", "svg.hashsalt": title, "text.parse_math": False, "font.size": 9}
    settings |= {"axes.edgecolor": _GREY, "xtick.major.size": 0, "ytick.major.size": 0}
    with style.context(["default", settings]), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure(figsize=(5.6, 3.6))
        axes = figure.add_axes((0.13, 0.13, 0.83, 0.78))
        drawn = []
        for xs, ys in lines.values():
            drawn += axes.plot(xs, ys, marker="o" if np.size(xs) == 1 else "", linewidth=1 if filled else 1.6)
            if filled:
                axes.fill(xs, ys, color=drawn[-1].get_color(), alpha=0.3, linewidth=0)
        for name, value in (marks or {}).items():
            axes.axvline(value, color=_GREY, linestyle="--", linewidth=1)
            axes.text(value, 0.98, f"{name} ", transform=axes.get_xaxis_transform(), rotation=90, ha="right", va="top")
        _scale(axes, "x", x)
        _scale(axes, "y", y)
        axes.grid(color=_GREY, alpha=0.25)
        if len(lines) > 1:
            axes.legend(drawn, list(lines), loc=(0, 1.01), ncols=3, frameon=False)
        figure.savefig(
            file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    shapes = file.getvalue().partition("<svg")[2].partition(">")[2]
    return Markup(
        '<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1:g} {2:g}" role="img" aria-label="{0}">{3}</figure>'
    ).format(title, *figure.get_size_inches() * 72, Markup(shapes))


def _scale(axes: Any, which: str, axis: Axis) -> None:
    from matplotlib.ticker import FuncFormatter, NullLocator

    ticks = getattr(axes, f"{which}axis")
    if axis.log and np.isfinite(ticks.get_minpos()):
        axes.set(**{f"{which}scale": "log"})
        ticks.set_minor_locator(NullLocator())
    low, high = getattr(axes, f"get_{which}lim")()
    if ticks.get_scale() == "log":  # down to a power of ten, so that the axis has a second label
        low = 10 ** np.floor(np.log10(low))
    if axis.percent:
        low, high = max(low, 0), min(high, 1)
    bounds = (low if axis.low is None else axis.low, high if axis.high is None else axis.high)
    axes.set(**{f"{which}label": axis.label, f"{which}lim": bounds})
    ticks.set_major_formatter(FuncFormatter(lambda value, _: _tick_text(axis, value)))


def _tick_text(axis: Axis, value: float) -> str:
    if axis.percent:
        return f"{value * 100:g}%"
    return rate_text(value) if axis.log and value < 0.1 else f"{value:,.10g}"
