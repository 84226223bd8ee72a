"""Random nested queries whose text means the same in Flink SQL and in DuckDB.

Every query has the columns (k STRING, a BIGINT, b BIGINT), so any can be the input of any other.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from harness.client import Json
from harness.job import sorted_rows

# Keeps nested joins from multiplying into a slow test.
STEP_ROWS_MAX = 250
_SCHEMA = pa.schema({"id": pa.int64(), "k": pa.string(), "a": pa.int64(), "b": pa.int64()})


class Oracle:
    """Batch recomputation in DuckDB."""

    def __init__(self) -> None:
        self._database = duckdb.connect(
            config={
                "threads": 1,
                "autoinstall_known_extensions": False,
                "default_null_order": "nulls_first_on_asc_last_on_desc",
            }
        )

    def load(self, table: str, rows: Iterable[Json]) -> None:
        self._database.register("loaded", pa.Table.from_pylist(list(rows), _SCHEMA))
        self._database.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT * FROM loaded")

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return sorted_rows(self._database.execute(query).fetchall())


class QueryGenerator:
    """`oracle` holds a sample of the tables, to steer away from empty and from huge results."""

    def __init__(self, rng: random.Random, tables: Sequence[str], oracle: Oracle) -> None:
        self._rng = rng
        self._tables = tables
        self._oracle = oracle
        self._aliases = (f"t{number}" for number in itertools.count())

    def query(self, depth: int) -> str:
        if depth <= 0:
            a = self._pick("a", "a", "id")
            return f"SELECT k, {a} AS a, b FROM {self._pick(*self._tables)}"
        steps: list[Callable[[int], str]] = [
            self._filter,
            self._join,
            self._join,
            self._subquery,
            self._aggregate,
            self._aggregate,
            self._top_n,
            self._limit,
            self._set_operation,
            self._distinct,
        ]
        while True:
            query = self._rng.choice(steps)(depth - 1)
            size = len(self._oracle.rows(query))
            if size <= STEP_ROWS_MAX and (size > 0 or self._rng.random() < 0.2):
                return query

    def _pick(self, *choices: str) -> str:
        return self._rng.choice(choices)

    def _input(self, depth: int) -> tuple[str, str]:
        """A FROM item and its alias."""
        alias = next(self._aliases)
        return f"({self.query(depth)}) AS {alias}", alias

    def _side_input(self, depth: int) -> tuple[str, str]:
        return self._input(self._rng.randint(0, depth))

    def _number(self, t: str) -> str:
        return self._pick(
            f"{t}.a",
            f"{t}.b",
            f"{t}.a + {t}.b",
            f"{t}.b - 1",
            f"MOD({t}.b, 3)",
            f"ABS({t}.b)",
            f"COALESCE({t}.a, {t}.b)",
            f"CASE WHEN {t}.a > 1 THEN {t}.b ELSE {t}.a END",
        )

    def _predicate(self, t: str) -> str:
        def simple() -> str:
            return self._pick(
                f"{self._number(t)} {self._pick('<', '>=', '<>')} {self._rng.randint(0, 4)}",
                f"{t}.k {self._pick('=', '<>', '>')} 'p'",
                f"{t}.{self._pick('k', 'a', 'b')} IS {self._pick('', 'NOT ', 'NOT ')}NULL",
                f"{t}.a IN (0, 2, 3)",
                f"{t}.b BETWEEN -1 AND 4",
            )

        return self._pick(
            simple(), f"NOT ({simple()})", f"({simple()} {self._pick('AND', 'OR')} {simple()})"
        )

    def _match(self, t: str, u: str) -> str:
        return self._pick(
            f"{t}.a = {u}.a",
            f"{t}.k = {u}.k",
            f"{t}.b = {u}.a + 1",
            f"{t}.k = {u}.k AND {t}.a = {u}.a",
            f"{t}.a IS NOT DISTINCT FROM {u}.a",
            f"{t}.k = {u}.k AND {t}.b < {u}.b",
            f"{t}.a = {u}.a AND {self._predicate(self._pick(t, u))}",
        )

    def _filter(self, depth: int) -> str:
        source, t = self._input(depth)
        columns = f"{t}.k, {self._number(t)} AS a, {self._number(t)} AS b"
        return f"SELECT {columns} FROM {source} WHERE {self._predicate(t)}"

    def _join(self, depth: int) -> str:
        sides = [self._input(depth), self._side_input(depth)]
        self._rng.shuffle(sides)
        (left, t), (right, u) = sides
        condition = self._match(t, u) if self._rng.random() < 0.85 else f"{t}.a > {u}.b + 2"
        kind = self._pick("INNER", "LEFT", "RIGHT", "FULL")
        k = self._pick(f"{t}.k", f"{u}.k", f"COALESCE({t}.k, {u}.k)")
        return f"SELECT {k} AS k, {t}.a, {u}.b FROM {left} {kind} JOIN {right} ON {condition}"

    def _subquery(self, depth: int) -> str:
        (outer, t), (inner, u) = self._input(depth), self._side_input(depth)
        negation = self._pick("", "NOT ")
        total = f"{self._pick('MIN', 'MAX', 'SUM')}({u}.b)"
        condition = self._pick(
            f"{t}.a {negation}IN (SELECT {u}.b FROM {inner})",
            f"{t}.a {negation}IN (SELECT {u}.b FROM {inner} WHERE {u}.b > 1)",
            f"{negation}EXISTS (SELECT 1 FROM {inner} WHERE {self._match(t, u)})",
            f"{negation}EXISTS (SELECT 1 FROM {inner} WHERE {self._match(u, t)})",
            f"{t}.b {self._pick('<', '>=')} (SELECT {total} FROM {inner})",
            f"{t}.b {self._pick('<', '>=')} (SELECT {total} FROM {inner} WHERE {u}.k = {t}.k)",
        )
        return f"SELECT {t}.k, {t}.a, {t}.b FROM {outer} WHERE {condition}"

    def _aggregate(self, depth: int) -> str:
        source, t = self._input(depth)

        def call() -> str:
            function = self._pick("COUNT", "SUM", "MIN", "MAX")
            distinct = self._pick("", "", "DISTINCT ")
            text = self._pick("COUNT(*)", *[f"{function}({distinct}{self._number(t)})"] * 4)
            return self._pick(text, text, f"{text} FILTER (WHERE {self._predicate(t)})")

        having = self._pick("", "", " HAVING COUNT(*) > 1", f" HAVING MAX({t}.b) >= 2")
        # Over no rows a streaming total has no row, where a batch one has.
        not_empty = " HAVING COUNT(*) > 0"
        k, a, grouping = self._rng.choice(
            [
                (f"{t}.k", call(), f" GROUP BY {t}.k{having}"),
                (f"{t}.k", f"{t}.a", f" GROUP BY {t}.k, {t}.a{having}"),
                (f"MAX({t}.k)", f"{t}.a", f" GROUP BY {t}.a{having}"),
                (f"MIN({t}.k)", call(), not_empty),
                (f"{t}.k", f"{t}.a", f" GROUP BY ROLLUP ({t}.k, {t}.a){not_empty}"),
            ]
        )
        return f"SELECT {k} AS k, {a} AS a, {call()} AS b FROM {source}{grouping}"

    def _total_order(self, t: str, columns: str) -> str:
        """Only equal rows tie, so the result does not depend on arrival."""
        return ", ".join(
            f"{t}.{column}{self._pick('', ' DESC', ' ASC NULLS LAST', ' DESC NULLS FIRST')}"
            for column in self._rng.sample(columns, len(columns))
        )

    def _top_n(self, depth: int) -> str:
        source, t = self._input(depth)
        window = self._pick(
            f"PARTITION BY {t}.k ORDER BY {self._total_order(t, 'ab')}",
            f"PARTITION BY {t}.a ORDER BY {self._total_order(t, 'kb')}",
            f"ORDER BY {self._total_order(t, 'kab')}",
        )
        ranked = f"SELECT {t}.k, {t}.a, {t}.b, ROW_NUMBER() OVER ({window}) AS rn FROM {source}"
        r = next(self._aliases)
        ranks = self._pick("= 1", "<= 2", "< 5", "BETWEEN 2 AND 3")
        b = self._pick("b", "rn")
        return f"SELECT {r}.k, {r}.a, {r}.{b} AS b FROM ({ranked}) AS {r} WHERE {r}.rn {ranks}"

    def _limit(self, depth: int) -> str:
        source, t = self._input(depth)
        order = f"ORDER BY {self._total_order(t, 'kab')} LIMIT {self._rng.randint(1, 8)}"
        return f"SELECT {t}.k, {t}.a, {t}.b FROM {source} {order}"

    def _set_operation(self, depth: int) -> str:
        # Folding numbers into few values makes rows of the two sides coincide.
        left, right = (
            f"SELECT {t}.k, MOD({t}.a, 2) AS a, MOD({t}.b, 2) AS b FROM {source}"
            for source, t in (self._input(depth), self._side_input(depth))
        )
        return (
            f"{left} {self._pick('UNION', 'INTERSECT', 'EXCEPT')}{self._pick('', ' ALL')} {right}"
        )

    def _distinct(self, depth: int) -> str:
        source, t = self._input(depth)
        return f"SELECT DISTINCT {t}.k, {t}.a, MOD({t}.b, 2) AS b FROM {source}"
