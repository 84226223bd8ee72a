"""Queries at the edges of SQL's rules, each with the answer that those rules give."""

from typing import Any

import pytest

from harness.job import Job
from harness.server import Server

TABLES = """
CREATE MATERIALIZED VIEW a AS
SELECT * FROM (VALUES (1, '7', 10), (2, 'y', CAST(NULL AS INT)), (3, '1', 0)) AS t (k, s, n);
CREATE MATERIALIZED VIEW b AS SELECT * FROM (VALUES (1, 5), (1, 6), (2, 0)) AS t (k, v);
"""

EVERYWHERE = [
    (
        "SELECT b.v / COALESCE(x.n, 0) AS q FROM (SELECT * FROM a WHERE k = 1) x "
        "FULL JOIN (SELECT * FROM b WHERE k = 1) b ON x.k = b.k",
        [(0,), (0,)],
    ),
    (
        "SELECT v FROM a JOIN b ON REGEXP(s, '^[0-9]+$') AND CAST(s AS INT) = b.k",
        [(5,), (6,)],
    ),
    ("SELECT a.k, v FROM a LEFT JOIN b ON n <> 0 AND 50 / n = v", [(1, 5), (2, None), (3, None)]),
    (
        "SELECT k, (SELECT COUNT(*) FROM b WHERE b.k = a.k LIMIT 1) AS c FROM a",
        [(1, 2), (2, 1), (3, 0)],
    ),
    (
        "SELECT COUNT(e) AS known, COUNT(*) AS c "
        "FROM (SELECT ARRAY[k] AS x FROM a GROUP BY ROLLUP (k)), UNNEST(x) AS u (e)",
        [(3, 4)],
    ),
]

ONLY_IN_QUERIES = [
    ("SELECT COUNT(*) AS c, (SELECT COUNT(*) FROM b) AS d FROM a WHERE k = 99", [(0, 3)]),
    ("SELECT COUNT(*) AS c FROM a WHERE k = 99 HAVING COUNT(*) < (SELECT MAX(v) FROM b)", [(0,)]),
    ("SELECT k, COUNT(*) AS c FROM a WHERE k = 99 GROUP BY ROLLUP (k)", [(None, 0)]),
    ("SELECT SUM(n) AS total FROM a WHERE k = 99 GROUP BY ()", [(None,)]),
]


def start(server: Server, views: str = "") -> Job:
    assert server.client.submit("shop", TABLES + views).status == 201
    job = Job(server, "shop", [])
    job.wait_for_state("live")
    return job


def values(rows: list[dict[str, Any]]) -> list[tuple[Any, ...]]:
    return sorted((tuple(row.values()) for row in rows), key=repr)


@pytest.mark.parametrize(("query", "expected"), EVERYWHERE)
def test_as_a_view(server: Server, query: str, expected: list[tuple[Any, ...]]) -> None:
    job = start(server, f"CREATE MATERIALIZED VIEW answer AS {query};")
    assert values(job.read("answer").json()["rows"]) == expected


@pytest.mark.parametrize(("query", "expected"), EVERYWHERE + ONLY_IN_QUERIES)
def test_as_a_query(server: Server, query: str, expected: list[tuple[Any, ...]]) -> None:
    start(server)
    assert values(server.client.query(query).json()["rows"]) == expected


def test_a_log_of_changes_that_have_no_order_is_refused(server: Server) -> None:
    views = """
    CREATE VIEW g AS SELECT a.k, COUNT(*) AS c FROM a JOIN b ON a.k = b.k GROUP BY a.k;
    CREATE MATERIALIZED VIEW log AS SELECT * FROM TO_CHANGELOG(input => TABLE g);
    """
    error = server.client.submit("shop", TABLES + views).error(400, "unsupported")
    assert "TO_CHANGELOG" in error["message"]


def test_the_time_limit_holds_while_rows_multiply(unstarted_server: Server) -> None:
    unstarted_server.environment["THAWLINE_LIMITS__QUERY_TIME"] = "100ms"
    unstarted_server.start()
    start(unstarted_server)
    unnests = "".join(f", UNNEST(ARRAY{list(range(20))}) AS u{n} (x{n})" for n in range(9))
    answer = unstarted_server.client.query(f"SELECT COUNT(*) FROM a{unnests}")
    assert "time" in answer.error(422, "limit_exceeded")["message"]
