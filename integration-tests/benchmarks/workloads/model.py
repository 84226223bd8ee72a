"""What a workload is: tables, a query, and what its peers need to know."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from benchmarks.datasets import Table

MODES = ("lake", "tight", "live", "kafka")
MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": "20000",
}


@dataclass(frozen=True)
class Workload:
    """`query` is Flink SQL, and `key` the positions of the columns that DuckDB sorts by."""

    tables: list[Table]
    query: str
    key: str = "1"
    # For a query that duckdb_dialect.py cannot translate.
    duckdb_query: str | None = None
    flink_options: dict[str, str] = field(default_factory=dict)
    # A topology of Fold.java that computes the same.
    streams_topology: str | None = None
    without_peers: tuple[str, ...] = ()
    modes: tuple[str, ...] = MODES
    # Whether the goals against Flink, and their means, count it.
    has_goals: bool = True
    # Whether it is a GROUP BY of one table, which the goal against DuckDB is about.
    is_aggregate: bool = False

    def is_run_by(self, peer: str) -> bool:
        return bool(self.streams_topology) if peer == "streams" else peer not in self.without_peers


def read_by(query: str, tables: Iterable[Table]) -> list[Table]:
    return [t for t in tables if re.search(rf"(FROM|JOIN|TABLE)\s+{t.name}\b", query)]
