"""Measurements, the goals that they are held to, and the table that shows them."""

import statistics
import sys
import time
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.processes import MIB
from harness.client import Json


@dataclass(frozen=True)
class Goal:
    relation: Literal["at least", "at most"]
    bound: float

    def __str__(self) -> str:
        return f"{self.relation} {number(self.bound)}"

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

    @staticmethod
    def from_json(fields: Json) -> "Measurement":
        ratio, goal = fields["ratio"], fields["goal"]
        nested: Json = {"ratio": ratio and Ratio(**ratio), "goal": goal and Goal(**goal)}
        return Measurement(**fields | nested)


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
    return table([header, *([name, *_cells(m)] for name, rows in results.items() for m in rows)])


def table(lines: list[list[str]]) -> str:
    """The first line is the header."""
    ruled = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in ruled)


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
        f"{m.goal}: {verdict}" if m.goal else "",
        f"{m.peak_resident_bytes / MIB:,.0f} MiB" if m.peak_resident_bytes else "",
        m.note,
    ]
