"""For the same records at the same positions, views are the same wherever the seam falls."""

import random

import pytest

from harness.bootstrap_cluster import everywhere
from harness.job import script
from harness.scenario import Scenario
from harness.seeds import reproducible, seeds
from models import arrival

LIVE_BURSTS = 4


@everywhere
@pytest.mark.parametrize("seed", seeds(12))
def test_views_equal_recomputation_in_arrival_order(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    partitions = rng.randint(1, 5)
    source = scenario.source("events", arrival.COLUMNS, partitions=partitions)
    events = arrival.random_events(rng, rng.randint(40, 300), partitions)

    before_submit = source.topic.produce(events[: rng.randint(len(events) // 3, len(events))])
    if rng.random() < 0.85:
        ends = [sum(r.partition == p for r in before_submit) for p in range(partitions)]
        seams = [rng.choice([0, end, rng.randint(0, end), rng.randint(0, end)]) for end in ends]
        history = [r for r in before_submit if r.offset < seams[r.partition]]
        source.archive(
            history + rng.choices(history, k=len(history) // 5),
            files=rng.randint(1, 6),
            rng=rng,
            timestamp_type=rng.choice(["BIGINT", "TIMESTAMP(3)", "TIMESTAMP_LTZ(3)"]),
        )
        source.expire_archived(overlap=rng.randint(0, 5))

    with reproducible(seed, script(arrival.VIEWS, source)):
        job = scenario.submit(arrival.VIEWS, source)
        live = events[len(before_submit) :]
        for burst in range(LIVE_BURSTS + 1):
            if rng.random() < 0.4:
                scenario.server.restart()
            for view, expected in arrival.expected_views(source.topic.records).items():
                assert job.values(view) == expected, f"{view} after {burst} live bursts"
            start, end = (len(live) * n // LIVE_BURSTS for n in (burst, burst + 1))
            source.topic.produce(live[start:end])
