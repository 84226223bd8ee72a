"""A short fault run. scripts/faults makes longer ones."""

from pathlib import Path

import pytest

from faults.run import run
from harness.seeds import seeds


@pytest.mark.parametrize("seed", seeds(1))
def test_every_answer_is_exact_under_faults(binary: Path, tmp_path: Path, seed: int) -> None:
    counts = run(tmp_path, faults=50, seed=seed)
    assert counts["reads"]["at a new position"] > 0
    assert counts["store_requests_spoilt"] > 0
