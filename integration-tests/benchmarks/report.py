"""Measurements, the goals that they are held to, and the table that shows them."""

import statistics
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Literal

from benchmarks.processes import MIB
from harness.client import Json


@dataclass(frozen=True)
class Goal:
    relation: Literal["at least", "at most"]
    bound: float

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.relation == "at least" else value <= self.bound


@dataclass(frozen=True)
class Ratio:
    """`meaning` completes a sentence that starts with the number."""

    value: float
    meaning: str


@dataclass(frozen=True)
class Measurement:
    """A line of the table. The goal applies to the ratio if there is one, else to the median."""

    subject: str
    samples: list[float]
    unit: str
    ratio: Ratio | None = None
    goal: Goal | None = None
    peak_resident_bytes: int | None = None
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def goal_is_met(self) -> bool | None:
        judged = self.ratio.value if self.ratio else self.median
        return self.goal.is_met_by(judged) if self.goal else None

    def as_json(self) -> Json:
        return asdict(self) | {"median": self.median, "goal_is_met": self.goal_is_met}


def against(
    measured: Measurement,
    baseline: Measurement | float | None,
    meaning: str,
    goal: Goal | None = None,
) -> Measurement:
    """Add the ratio to a baseline, and its goal, if the baseline was run."""
    if baseline is None:
        return measured
    divisor = baseline.median if isinstance(baseline, Measurement) else baseline
    return replace(measured, ratio=Ratio(measured.median / divisor, meaning), goal=goal)


def markdown(results: dict[str, list[Measurement]]) -> str:
    header = ["Benchmark", "What", "Median", "Range", "Ratio", "Goal", "Peak memory", "Notes"]
    lines: list[Iterable[str]] = [header, ["---"] * len(header)]
    lines += ([name, *_cells(m)] for name, measurements in results.items() for m in measurements)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def progress(message: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {message}", file=sys.stderr, flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(m: Measurement) -> list[str]:
    verdict = "met" if m.goal_is_met else "**missed**"
    return [
        m.subject,
        f"{number(m.median)} {m.unit}",
        f"{number(min(m.samples))} to {number(max(m.samples))}" if len(m.samples) > 1 else "",
        f"{number(m.ratio.value)} {m.ratio.meaning}" if m.ratio else "",
        f"{m.goal.relation} {number(m.goal.bound)}: {verdict}" if m.goal else "",
        f"{m.peak_resident_bytes / MIB:,.0f} MiB" if m.peak_resident_bytes else "",
        m.note,
    ]
