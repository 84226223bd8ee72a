"""Views on event time depend on the log alone: not on the seam, the files or a restart."""

import random

import pytest

from harness.bootstrap_cluster import everywhere
from harness.job import Job, script
from harness.kafka import Record
from harness.scenario import Scenario
from harness.seeds import reproducible, seeds
from harness.source import Encoding, Source
from models import event_time as model

LIVE_BURSTS = 3
# One partition is a hundred times the others, and the last is empty.
EVENTS = [800, 8, 8, 0]
FAR = 10 * model.SPAN

Feeds = dict[Source, list[Record]]


def random_feeds(scenario: Scenario, rng: random.Random) -> Feeds:
    keyed = f"{model.COLUMNS}, PRIMARY KEY (k) NOT ENFORCED"
    return {
        scenario.source("events", model.COLUMNS, partitions=4): model.random_events(rng, EVENTS),
        scenario.source("others", model.COLUMNS, partitions=2): model.random_events(rng, [60, 40]),
        scenario.source("rates", keyed, Encoding.UPSERT, 2): model.random_versions(rng, 40, 2),
    }


def archive_some(source: Source, rng: random.Random) -> None:
    """Each partition gets a seam of its own, and the lake some rows twice."""
    records = source.topic.records
    ends = [sum(r.partition == p for r in records) for p in range(source.topic.partitions)]
    seams = [rng.choice([0, end, end, rng.randint(0, end), rng.randint(0, end)]) for end in ends]
    history = [r for r in records if r.offset < seams[r.partition]]
    if history and rng.random() < 0.85:
        twice = rng.choices(history, k=len(history) // 10)
        source.archive(history + twice, files=rng.randint(1, 6), rng=rng)
        source.expire_archived(overlap=rng.randint(0, 3))


def check(job: Job, moment: str, *, has_ended: bool = False) -> dict[str, int]:
    """Compare every view with the model, and return their sizes."""
    logs = (model.Log(source.topic, has_ended=has_ended) for source in job.sources)
    expected = model.expected_views(*logs)
    differences = {}
    for view, rows in expected.items():
        if (actual := job.values(view)) != rows:
            missing = [row for row in rows if row not in actual]
            unexpected = [row for row in actual if row not in rows]
            differences[view] = f"missing {missing[:4]}, unexpected {unexpected[:4]}"
    assert not differences, "\n".join([moment, *(f"{v}: {d}" for v, d in differences.items())])
    return {view: len(rows) for view, rows in expected.items()}


@everywhere
@pytest.mark.parametrize("seed", seeds(12))
def test_views_equal_the_model_at_any_seam(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    feeds = random_feeds(scenario, rng)
    # The empty partition holds everything back until this row: in history, or among live rows.
    events = next(iter(feeds.values()))
    wakes_at = rng.choice([0, rng.randrange(len(events)), len(events) * 9 // 10])
    events.insert(wakes_at, model.event(FAR, len(EVENTS) - 1, id=len(events)))
    for source, records in feeds.items():
        early = rng.randint(len(records) // 4, len(records) * 7 // 8)
        source.topic.produce(records[:early])
        del records[:early]
        archive_some(source, rng)
    restart_after = rng.randrange(LIVE_BURSTS)

    with reproducible(seed, script(model.VIEWS, *feeds)):
        job = scenario.submit(model.VIEWS, *feeds)
        check(job, "after history")
        for burst in range(LIVE_BURSTS):
            for source, live in feeds.items():
                start, end = (len(live) * n // LIVE_BURSTS for n in (burst, burst + 1))
                source.topic.produce(live[start:end])
            if burst == restart_after:
                scenario.server.restart()
            sizes = check(job, f"after live burst {burst}")
        assert all(sizes.values()), f"a view has nothing to compare: {sizes}"


@everywhere
@pytest.mark.parametrize("seed", seeds(4))
def test_a_bounded_job_ends_with_the_whole_answer(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    feeds = random_feeds(scenario, rng)
    for source, records in feeds.items():
        source.topic.produce(records)
        archive_some(source, rng)
        source.options["scan.bounded.mode"] = "latest-offset"

    with reproducible(seed, script(model.VIEWS, *feeds)):
        job = scenario.submit(model.VIEWS, *feeds)
        check(job, "at the end", has_ended=True)
        scenario.server.restart()
        check(job, "after a restart", has_ended=True)
