"""Random queries over served views agree with DuckDB, however they are indexed and paged."""

import random

import pytest

from harness.client import Client
from harness.job import sorted_rows
from harness.scenario import Scenario
from harness.seeds import reproducible, seeds
from harness.source import Encoding
from models.queries import QueryGenerator
from models.reads import VIEWS, Read, ViewOracle, random_indexes, random_read
from models.streams import RandomStream

TABLES = {"appends": Encoding.APPEND, "upserts": Encoding.UPSERT}
ROUNDS = 3
READS_PER_ROUND = 100
NESTED_QUERIES_PER_ROUND = 12


def check(client: Client, oracle: ViewOracle, read: Read, page_rows: int | None) -> None:
    expected = oracle.select(read.sql, *read.params)
    try:
        actual = client.select(read.sql, *read.params, limit=page_rows)
        assert sorted_rows(actual) == sorted_rows(expected)
        assert [[row[place] for place in read.ordered_by] for row in actual] == [
            [row[place] for place in read.ordered_by] for row in expected
        ]
    except AssertionError as error:
        error.add_note(f"{read.sql}\nwith params {read.params} and limit {page_rows}")
        raise


@pytest.mark.parametrize("seed", seeds(5))
def test_queries_equal_duckdb(scenario: Scenario, seed: int) -> None:
    rng = random.Random(seed)
    streams = {name: RandomStream(rng, encoding, 2) for name, encoding in TABLES.items()}
    sources = [scenario.source(name, s.columns, s.encoding, 2) for name, s in streams.items()]
    views = VIEWS | {f"{name}_indexed": query for name, query in VIEWS.items()}
    statements = "\n".join(
        [f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in views.items()]
        + [random_indexes(rng, f"{name}_indexed") for name in VIEWS]
    )
    oracle = ViewOracle()
    generator = QueryGenerator(rng, list(views), oracle)

    def write(count: int) -> None:
        for source in sources:
            source.topic.produce(streams[source.name].changes(count))
            oracle.load(source.name, streams[source.name].rows.values())

    with reproducible(seed, statements):
        write(30)
        for name, query in views.items():
            oracle.define(name, query)
        job = scenario.submit(statements, *sources)
        for _ in range(ROUNDS):
            job.catch_up("keyed")
            for _ in range(READS_PER_ROUND):
                read = random_read(rng, list(views))
                check(scenario.server.client, oracle, read, rng.choice([None, 1, 2, 3, 7]))
            for _ in range(NESTED_QUERIES_PER_ROUND):
                read = Read(generator.query(depth=rng.randint(1, 2)))
                check(scenario.server.client, oracle, read, rng.choice([None, 11]))
            write(10)
