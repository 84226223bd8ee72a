"""Random queries over random change streams agree with batch recomputation in DuckDB."""

import random
import re

import pytest

from harness.bootstrap_cluster import everywhere
from harness.job import script
from harness.scenario import Scenario
from harness.seeds import reproducible, seeds
from harness.source import Encoding, Layout, Source
from models.queries import Oracle, QueryGenerator
from models.streams import RandomStream

TABLES = {"appends": Encoding.APPEND, "upserts": Encoding.UPSERT, "changes": Encoding.DEBEZIUM}
LAYOUTS = {
    Encoding.APPEND: [None, Layout.PAYLOADS, Layout.PAYLOADS],
    Encoding.UPSERT: [None, Layout.VERSIONS, Layout.CURRENT],
    Encoding.DEBEZIUM: [None, *Layout],
}
VIEWS_PER_JOB = 6
LIVE_ROUNDS = 6


def write_history(source: Source, stream: RandomStream, rng: random.Random) -> None:
    source.topic.produce(stream.changes(rng.randint(5, 20)))
    if layout := rng.choice(LAYOUTS[stream.encoding]):
        source.archive(layout=layout, rng=rng)
        source.expire_archived(overlap=rng.randint(0, 2))
    source.topic.produce(stream.changes(rng.randint(0, 4)))


@everywhere
@pytest.mark.parametrize("seed", seeds(25))
def test_views_equal_batch_recomputation(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    oracle = Oracle()
    feeds: list[tuple[Source, RandomStream]] = []
    for name, encoding in TABLES.items():
        stream = RandomStream(rng, encoding, partitions=rng.randint(1, 3))
        source = scenario.source(name, stream.columns, encoding, stream.partitions)
        write_history(source, stream, rng)
        oracle.load(name, stream.rows.values())
        feeds.append((source, stream))

    generator = QueryGenerator(rng, list(TABLES), oracle)
    views = {f"v{n}": generator.query(depth=1 + n % 3) for n in range(VIEWS_PER_JOB)}
    statements = "\n".join(f"CREATE MATERIALIZED VIEW {v} AS {q};" for v, q in views.items())
    feeds = [feed for feed in feeds if re.search(rf"\b{feed[0].name}\b", statements)]
    sources = [source for source, _ in feeds]
    restart_round = rng.randrange(LIVE_ROUNDS)

    with reproducible(seed, script(statements, *sources)):
        job = scenario.submit(statements, *sources)

        def check(moment: str) -> None:
            for view, query in views.items():
                assert job.values(view) == oracle.rows(query), f"{view} {moment}: {query}"

        check("after history")
        for live_round in range(LIVE_ROUNDS):
            for source, stream in feeds:
                source.topic.produce(stream.changes(rng.choice([0, 1, 2, 6])))
                oracle.load(source.name, stream.rows.values())
            if live_round == restart_round:
                scenario.server.restart()
            check(f"after live round {live_round}")
