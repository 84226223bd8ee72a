"""The goals that the matrix is held to, and the ratios that are compared with them."""

import statistics
from dataclasses import dataclass

from benchmarks.report import Goal, number
from benchmarks.results import Timing

# For a peer's time over Thawline's, by mode and peer: on each query, and as a geometric mean.
SPEEDUPS = {
    ("lake", "flink"): (Goal("at least", 5), Goal("at least", 20)),
    ("lake", "flink-batch"): (Goal("at least", 1), Goal("at least", 3)),
    ("kafka", "flink"): (Goal("at least", 5), Goal("at least", 20)),
    ("live", "flink"): (Goal("at least", 1), Goal("at least", 4)),
}
AGGREGATE_OVER_DUCKDB = Goal("at most", 1.5)
RESIDENT_OVER_BUDGET = Goal("at most", 1.25)
TIGHT_OVER_LAKE = Goal("at most", 2)
TEN_TIMES_THE_ROWS = Goal("at most", 12)


@dataclass(frozen=True)
class Quotient:
    """`bound` is "over " or "under " if a peer was stopped. `is_apart` if invocations differ."""

    value: float
    bound: str = ""
    is_apart: bool = False

    @staticmethod
    def of(dividend: Timing, divisor: Timing) -> "Quotient":
        bound = "over " if dividend.is_cut_short else "under " if divisor.is_cut_short else ""
        is_apart = dividend.invocation != divisor.invocation
        return Quotient(dividend.median / divisor.median, bound, is_apart)

    @staticmethod
    def mean(quotients: list["Quotient"]) -> "Quotient":
        return Quotient(
            statistics.geometric_mean(quotient.value for quotient in quotients),
            max(quotient.bound for quotient in quotients),
            any(quotient.is_apart for quotient in quotients),
        )

    def against(self, goal: Goal | None) -> str:
        text = f"{self.bound}{number(self.value)}{'†' if self.is_apart else ''}"
        if goal is None or goal.is_met_by(self.value):
            return text
        # The true value may yet meet the goal.
        return f"{text}, undecided" if self.bound else f"**{text}, missed**"
