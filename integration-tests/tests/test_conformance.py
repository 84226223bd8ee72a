"""Every recorded Flink answer holds wherever the seam falls, across a crash, and on a cluster.

`-k cube` runs one case; `-k 'cube and middle'` runs it with one seam.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

from harness.cases import load_cases
from harness.conformance import Batch, Run, Seam
from harness.kafka import Kafka

RUNS_PER_SERVER = 48
RUNS = {
    f"{case.name}-{seam.name.lower()}": Run(case, seam) for case in load_cases() for seam in Seam
} | {
    f"{case.name}-{seam.name.lower()}-cluster": Run(case, seam, is_on_cluster=True)
    for case in load_cases()
    for seam in (Seam.MIDDLE, Seam.END)
}


@pytest.fixture(scope="module")
def finished(
    request: pytest.FixtureRequest,
    binary: Path,
    kafka: Kafka,
    tmp_path_factory: pytest.TempPathFactory,
) -> Callable[[str], Run]:
    """Gives a run's outcome, first executing it along with the next selected ones if need be."""
    waiting = [
        str(item.callspec.params["name"])
        for item in request.session.items
        if isinstance(item, pytest.Function) and item.function is test_case
    ]

    def finish(name: str) -> Run:
        if name in waiting:
            first = waiting.index(name)
            runs = [RUNS[selected] for selected in waiting[first : first + RUNS_PER_SERVER]]
            runs = [run for run in runs if run.is_on_cluster == runs[0].is_on_cluster]
            directory = tmp_path_factory.mktemp("conformance")
            Batch(runs, kafka, directory).execute()
            del waiting[first : first + len(runs)]
            shutil.rmtree(directory / "data", ignore_errors=True)
        return RUNS[name]

    return finish


@pytest.mark.parametrize("name", RUNS)
def test_case(name: str, finished: Callable[[str], Run]) -> None:
    run = finished(name)
    if run.error:
        raise run.error
