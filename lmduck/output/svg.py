"""Axes and marks as inline SVG, for charts.py. Their styles are in report.css, and explore.js uses the same ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import ceil, floor, isfinite, log10

from markupsafe import Markup, escape

from lmduck.output.wording import abridged

N_STYLES = 6
_LONGEST_NAME = 20
Numbers = Iterable[float | None]


@dataclass
class Axis:
    title: str
    low: float
    high: float
    is_share: bool = False
    names: Sequence[str] = ()  # Of the positions 0, 1, 2 and so on, if it has categories.

    @classmethod
    def around(cls, title: str, values: Numbers, is_share: bool = False) -> "Axis":
        known = [value for value in values if value is not None and isfinite(value)] or [0, 1]
        margin = 0.06 * (max(known) - min(known)) or 0.1 * abs(known[0]) or 0.1
        return cls(title, min(known) - margin, max(known) + margin, is_share)

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> "Axis":
        return cls(title, -0.5, len(names) - 0.5, names=names)

    def ticks(self, most_names: int) -> list[tuple[float, str]]:
        if self.names:
            shown = list(enumerate(self.names))[:: -ceil(len(self.names) / most_names)]  # The last is always named.
            return [(i, abridged(name, _LONGEST_NAME)) for i, name in shown]
        rough = (self.high - self.low) / 5.5
        step = next(each for k in (1, 2, 5, 10) if (each := k * 10 ** floor(log10(rough))) >= rough)
        values = (k * step for k in range(ceil(self.low / step - 1e-9), floor(self.high / step + 1e-9) + 1))
        return [(value, f"{100 * value:.4g}%" if self.is_share else f"{value:.6g}") for value in values]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass
class Chart:
    """Marks that leave the axes are cut off at them."""

    x: Axis
    y: Axis
    legend: dict[str, str] = field(default_factory=dict)  # The style of each name.
    _marks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._left = 8 + 6 * max(len(name) for _, name in self.y.ticks(len(self.y.names))) if self.y.names else 50
        self._wide, self._tall = 306 - self._left, max(15 * len(self.y.names), 60) if self.y.names else 160

    def _x(self, value: float) -> float:
        return self.x.share(min(max(value, -1e9), 1e9)) * self._wide

    def _y(self, value: float) -> float:
        share = self.y.share(min(max(value, -1e9), 1e9))
        return (share if self.y.names else 1 - share) * self._tall

    def _path(self, xs: Numbers, ys: Numbers) -> str:
        """It breaks at each missing value."""
        steps, command = [], "M"
        for x, y in zip(xs, ys, strict=True):
            if x is None or y is None or x != x or y != y:
                command = "M"
            else:
                steps.append(f"{command}{self._x(x):.1f} {self._y(y):.1f}")
                command = "L"
        return "".join(step for step, _ in groupby(steps))

    def line(self, xs: Numbers, ys: Numbers, style: str, name: str = "") -> None:
        self._marks.append(f'<path class="line {style}" d="{self._path(xs, ys)}"/>')
        self.legend |= {name: style} if name else {}

    def band(self, xs: Sequence[float], lower: Numbers, upper: Numbers, style: str) -> None:
        known = [(x, low, high) for x, low, high in zip(xs, lower, upper, strict=True) if None not in (low, high)]
        outline = [(x, low) for x, low, _ in known] + [(x, high) for x, _, high in reversed(known)]
        if outline:
            self._marks.append(f'<path class="band {style}" d="{self._path(*zip(*outline, strict=True))}"/>')

    def point(self, x: float, y: float, lower: float | None, upper: float | None, style: str, name: str = "") -> None:
        """The interval runs across if the names run down."""
        ends = ([lower, upper], [y, y]) if self.y.names else ([x, x], [lower, upper])
        self._marks.append(f'<path class="bar {style}" d="{self._path(*ends)}"/>')
        self._marks.append(f'<circle class="{style}" cx="{self._x(x):.1f}" cy="{self._y(y):.1f}" r="2.4"/>')
        self.legend |= {name: style} if name else {}

    def drawn(self, description: str) -> Markup:
        left, wide, tall = self._left, self._wide, self._tall
        longest = max(map(len, self.x.names), default=1)
        parts = [f'<svg role="img" aria-label="{escape(description)}" viewBox="{-left} -8 324 {tall + 44}">']
        for value, name in self.x.ticks(max(int(wide / (6 * min(longest, _LONGEST_NAME) + 12)), 2)):
            at = f"{self._x(value):.1f}"
            parts.append(f'<path class="grid" d="M{at} 0V{tall}"/><text x="{at}" y="{tall + 14}">{escape(name)}</text>')
        for value, name in self.y.ticks(len(self.y.names)):
            at = f"{self._y(value):.1f}"
            parts.append(
                f'<path class="grid" d="M0 {at}H{wide}"/><text class="y" x="-5" y="{at}">{escape(name)}</text>'
            )
        parts += [
            f'<text x="{wide / 2}" y="{tall + 30}">{escape(self.x.title)}</text>',
            f'<text transform="rotate(-90)" x="{-tall / 2}" y="{10 - left}">{escape(self.y.title)}</text>',
            f'<svg width="{wide}" height="{tall}">{"".join(self._marks)}</svg></svg>',
        ]
        return Markup("".join(parts))
