"""The one list of queries that the matrix times."""

from benchmarks.workloads import fresh, nexmark, state, tpch
from benchmarks.workloads.model import Workload

GROUPS = {
    "nexmark": nexmark.workloads,
    "tpch": tpch.workloads,
    "state": state.workloads,
    "fresh": fresh.workloads,
}


def all_workloads(scale: float) -> dict[str, Workload]:
    """By `GROUP/QUERY`. Nothing is generated until a table is used."""
    return {
        f"{group}/{query}": workload
        for group, workloads in GROUPS.items()
        for query, workload in workloads(scale).items()
    }


def group_of(name: str) -> str:
    return name.partition("/")[0]
