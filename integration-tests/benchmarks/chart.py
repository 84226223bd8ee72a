"""An SVG bar chart of each query's time to warm from Iceberg, for Thawline and Flink."""

import math

from benchmarks.comparison import Quotient
from benchmarks.report import number
from benchmarks.results import THAWLINE, Results, Timing, size_name
from benchmarks.tables import SYSTEMS, timings_of

# Mid-tones, since the background is the page's own: light or dark.
INK = "#767e89"
LOSS = "#e5484d"
COLOURS = {THAWLINE: "#2f81f7", "flink": "#d9822b", "flink-batch": "#8c959f"}
WIDTH, LEFT, RIGHT, TOP = 880, 160, 600, 84
BAR, ROW = 10, 38
RATIO_COLUMNS = {"flink": 770, "flink-batch": 870}


def svg(results: Results) -> str | None:
    """Of the usual size, or else the largest that was run."""
    scales = {c.scale for c in results.matrix if timings_of(results, c.scale, "lake", THAWLINE)}
    if not scales:
        return None
    scale = 1 if 1 in scales else max(scales)
    timings = {system: timings_of(results, scale, "lake", system) for system in COLOURS}
    names = list(timings[THAWLINE])
    seconds = [t.median for of in timings.values() for name, t in of.items() if name in names]
    axis = _Axis(min(seconds), max(seconds))
    bottom = TOP + ROW * len(names)
    title = f"Seconds to warm from Iceberg at the {size_name(scale)} size, on a logarithmic scale"
    shapes = [f"<title>{title}</title>", _text(10, 20, title, size=15), *_legend()]
    shapes += axis.grid(bottom)
    for index, name in enumerate(names):
        row = {system: of[name] for system, of in timings.items() if name in of}
        shapes += _row(name, row, axis, TOP + ROW * index)
    size = f'width="{WIDTH}" height="{bottom + 24}" viewBox="0 0 {WIDTH} {bottom + 24}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([opening, *shapes, "</svg>\n"])


class _Axis:
    def __init__(self, least: float, most: float) -> None:
        # Even the shortest bar must have some length.
        self._first = math.floor(math.log10(least / 1.5))
        self._last = math.ceil(math.log10(most))

    def x(self, seconds: float) -> float:
        share = (math.log10(seconds) - self._first) / (self._last - self._first)
        return LEFT + share * (RIGHT - LEFT)

    def grid(self, bottom: int) -> list[str]:
        shapes = []
        for seconds in (10.0**power for power in range(self._first, self._last + 1)):
            x = self.x(seconds)
            shapes.append(f'<path d="M{x:.1f} {TOP - 4}V{bottom}" stroke="{INK}" opacity="0.3"/>')
            shapes += (_text(x, y, f"{seconds:g} s", "middle") for y in (TOP - 10, bottom + 14))
        return shapes


def _legend() -> list[str]:
    shapes = [_text(WIDTH - 10, 46, "Flink's time ÷ Thawline's; red is a loss", "end")]
    for index, (system, colour) in enumerate(COLOURS.items()):
        x = 10 + 150 * index
        shapes += [_bar(x, 37, 14, colour), _text(x + 20, 46, SYSTEMS[system])]
    for system, x in RATIO_COLUMNS.items():
        shapes.append(_text(x, TOP - 10, SYSTEMS[system].removeprefix("Flink "), "end"))
    return shapes


def _row(name: str, timings: dict[str, Timing], axis: _Axis, top: int) -> list[str]:
    shapes = [_text(LEFT - 8, top + 19, name, "end")]
    for index, (system, colour) in enumerate(COLOURS.items()):
        if not (timing := timings.get(system)):
            continue
        y, end = top + BAR * index, axis.x(timing.median)
        label = f"{'over ' if timing.is_cut_short else ''}{number(timing.median)}"
        shapes += [_bar(LEFT, y, end - LEFT, colour), _text(end + 4, y + 8, label, size=10)]
        if system != THAWLINE:
            ratio = Quotient.of(timing, timings[THAWLINE])
            ink = LOSS if ratio.value < 1 and not ratio.bound else INK
            shapes.append(_text(RATIO_COLUMNS[system], top + 19, ratio.against(None), "end", ink))
    return shapes


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def _text(
    x: float, y: float, text: str, anchor: str = "start", ink: str = INK, size: int = 12
) -> str:
    style = f'text-anchor="{anchor}" fill="{ink}" font-size="{size}"'
    return f'<text x="{x:.1f}" y="{y}" {style}>{text}</text>'
