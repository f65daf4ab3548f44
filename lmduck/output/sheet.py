"""A figure's grid of panels, colours and legend. No pyplot, so no screen is needed and no global state is left."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lmduck.output import text
from lmduck.output.places import Place
from lmduck.output.shareable import Shareable
from lmduck.output.wording import abridged

# Okabe and Ito's colours, backed by line styles and markers for print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvP"
GREY = "#777777"
_WIDTH = 7.6


def plain(label: str) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return text.printable(abridged(label, 38)).replace("$", r"\$")


class Sheet:
    """A grid of panels, laid out in inches: automatic layout would take longer than the drawing."""

    def __init__(
        self, view: Shareable, n_panels: int, height: float | None = None, left: float = 0.75, most_columns: int = 5
    ) -> None:
        self.view = view
        self.columns = (
            n_panels if n_panels <= 3 else 2 if n_panels == 4 and height is None else 3 if n_panels <= 9 else 4
        )
        self.columns = min(self.columns if height is None else n_panels, most_columns)
        n_rows = ceil(n_panels / self.columns)
        width = _WIDTH if n_panels > 1 or height else 4.8
        panel = (width - left - 0.15) / (self.columns + 0.28 * (self.columns - 1))
        tall = height or min(panel * 0.9, 2.4 if n_panels > 1 else 3.6)
        self._top = 0.6 + 0.2 * (ceil((len(view.models) + 2) / 4) - 1)
        self._height = n_rows * (tall + 0.52) + self._top + 0.05
        self.figure = Figure((width, self._height), dpi=130)
        grid = self.figure.add_gridspec(
            n_rows,
            self.columns,
            left=left / width,
            right=1 - 0.15 / width,
            bottom=0.57 / self._height,
            top=1 - self._top / self._height,
            wspace=0.28,
            hspace=0.52 / tall,
        )
        self.axes = [self.figure.add_subplot(grid[divmod(i, self.columns)]) for i in range(n_panels)]
        self._legend: dict[str, Line2D] = {}
        for axes in self.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8, length=2)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))

    def panels(self, places: list[Place]) -> Iterator[tuple[Axes, Place]]:
        for axes, place in zip(self.axes, places, strict=True):
            unit = self.view.protocol.time_unit or ""
            title = "All landmarks" if place.landmark is None else f"Landmark {text.time(place.landmark)} {unit}"
            axes.set_title(title.strip(), fontsize=9, pad=3, y=1)
            yield axes, place

    def style(self, model: str) -> dict[str, Any]:
        i = self.view.models.index(model)
        style: dict[str, Any] = {
            "color": COLOURS[i % len(COLOURS)],
            "linestyle": DASHES[i % len(DASHES)],
            "linewidth": 1.4,
        }
        self._legend.setdefault(
            f"model {model}", Line2D([], [], label=plain(model), marker=self.marker(model), markersize=4, **style)
        )
        return style

    def marker(self, model: str) -> str:
        return _MARKERS[self.view.models.index(model) % len(_MARKERS)]

    def guide(self, label: str, dashes: str = ":") -> dict[str, Any]:
        style: dict[str, Any] = {"color": GREY, "linestyle": dashes, "linewidth": 1}
        self._legend.setdefault(label, Line2D([], [], label=label, **style))
        return style

    def points(
        self,
        axes: Axes,
        model: str,
        at: Sequence[float],
        rows: list[dict[str, Any]],
        value: str = "estimate",
        across: bool = False,
    ) -> None:
        middle, lower, upper = (np.array([row[key] for row in rows], float) for key in (value, "lower", "upper"))
        colour = self.style(model)["color"]
        (axes.hlines if across else axes.vlines)(at, lower, upper, color=colour, linewidth=0.9)
        axes.plot(*((middle, at) if across else (at, middle)), self.marker(model), color=colour, markersize=3.8)

    def blank(self, axes: Axes, place: Place) -> None:
        observed = self.view.rows("metrics", place, metric="observed")
        is_undefined = self.view.min_cell == 1 or (observed and observed[0]["lower"] is None)
        reason = "Undefined" if is_undefined else "Hidden:\nsmall counts"
        axes.text(
            0.5,
            0.5,
            reason,
            ha="center",
            va="center",
            color=GREY,
            fontsize=9,
            transform=axes.transAxes,
            backgroundcolor="white",
        )

    def percent(self, *names: str) -> None:
        for axes in self.axes:
            for name in names:
                getattr(axes, f"{name}axis").set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    def done(self, x_label: str, y_label: str = "") -> Figure:
        self.figure.supxlabel(x_label, fontsize=9, y=0.06 / self._height)
        self.figure.supylabel(y_label, fontsize=9, x=0.008)
        if handles := list(self._legend.values()):
            labels = [str(handle.get_label()) for handle in handles]
            self.figure.legend(
                handles, labels, loc="upper center", ncols=4, frameon=False, fontsize=8.5, handlelength=2.6
            )
        return self.figure
