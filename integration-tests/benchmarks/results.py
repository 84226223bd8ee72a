"""What an invocation found, and its JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import Measurement
from benchmarks.usage import Usage

THAWLINE = "thawline"
SIZES = {"small": 0.01, "usual": 1.0, "large": 10.0}


class Cell(NamedTuple):
    workload: str
    scale: float
    mode: str
    system: str


@dataclass
class Timing:
    """One system's runs of one query. With `is_cut_short`, its one run is only a lower bound."""

    runs: list[Usage] = field(default_factory=list)
    is_cut_short: bool = False
    is_checked: bool = True
    state_bytes: int | None = None
    budget_bytes: int | None = None
    records: int | None = None
    error: str | None = None
    # When the invocation started, which tells whether two timings were taken side by side.
    invocation: str = ""

    @property
    def seconds(self) -> list[float]:
        return [run.seconds for run in self.runs]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def peak_resident_bytes(self) -> int:
        return max(run.peak_resident_bytes for run in self.runs)

    def as_measurement(self, subject: str) -> Measurement:
        return Measurement(subject, self.seconds, "s", peak_resident_bytes=self.peak_resident_bytes)


@dataclass
class Results:
    """`matrix` has the workloads, and `others` and `failures` the benchmarks beside it."""

    machines: list[str] = field(default_factory=list)
    matrix: dict[Cell, Timing] = field(default_factory=dict)
    others: dict[str, list[Measurement]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def all_failures(self) -> dict[str, str]:
        return self.failures | {
            f"{cell.workload}, {size_name(cell.scale)}, {cell.mode}, {cell.system}": timing.error
            for cell, timing in self.matrix.items()
            if timing.error
        }

    def save(self, path: Path) -> None:
        document = {
            "machines": self.machines,
            "matrix": [cell._asdict() | asdict(timing) for cell, timing in self.matrix.items()],
            "others": {name: [asdict(m) for m in rows] for name, rows in self.others.items()},
            "failures": self.failures,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=1) + "\n")

    def load(self, path: Path) -> None:
        """The file replaces what is here already of the same cells and benchmarks."""
        document = json.loads(path.read_text())
        self.machines = list(dict.fromkeys(self.machines + document["machines"]))
        for entry in document["matrix"]:
            cell = Cell(*map(entry.pop, Cell._fields))
            self.matrix[cell] = Timing(**entry | {"runs": [Usage(**run) for run in entry["runs"]]})
        for name, rows in document["others"].items():
            self.others[name] = list(map(Measurement.from_json, rows))
            self.failures.pop(name, None)
        self.failures |= document["failures"]


def size_name(scale: float) -> str:
    return {value: name for name, value in SIZES.items()}.get(scale, f"{scale:g}")


def summary_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(":")
