"""Seeds for randomised tests. THAWLINE_TEST_SEED is the first, THAWLINE_TEST_COUNT how many."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def seeds(default_count: int) -> range:
    first = int(os.environ.get("THAWLINE_TEST_SEED", "0"))
    return range(first, first + int(os.environ.get("THAWLINE_TEST_COUNT", default_count)))


@contextmanager
def reproducible(seed: int, script: str) -> Iterator[None]:
    """Add to any failure what it takes to see it again."""
    try:
        yield
    except Exception as error:
        error.add_note(f"\n{script}\nRepeat with THAWLINE_TEST_SEED={seed} THAWLINE_TEST_COUNT=1")
        raise
