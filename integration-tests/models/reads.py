"""Random reads of served views, of the shapes that a key or an index can answer.

Every view has the columns (id BIGINT, k STRING, a BIGINT, b BIGINT), as models.queries expects.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from models.queries import Oracle

COLUMNS = ("id", "k", "a", "b")
VIEWS = {
    "keyed": "SELECT id, k, a, b FROM upserts",
    "keyless": "SELECT MOD(id, 2) AS id, k, MOD(a, 3) AS a, MOD(b, 2) AS b FROM appends",
    "keyless_updating": "SELECT MOD(id, 2) AS id, k, a, MOD(b, 2) AS b FROM upserts",
    "composite": "SELECT COUNT(*) AS id, k, a, SUM(b) AS b FROM appends GROUP BY k, a",
    "reordered": "SELECT MAX(id) AS id, k, a, b FROM appends GROUP BY b, a, k",
    "array_keyed": """SELECT COUNT(*) AS id, MAX(k) AS k, MIN(a) AS a, MIN(b) AS b,
        ARRAY[a, b] AS pair FROM appends GROUP BY ARRAY[a, b]""",
    "row_keyed": """SELECT COUNT(*) AS id, k, MAX(a) AS a, SUM(b) AS b, pair
        FROM (SELECT k, a, b, ROW(a, k) AS pair FROM upserts) AS paired GROUP BY k, pair""",
}
# Values that the tables hold, their neighbours, and the ends of the type.
_STRINGS = ["", "p", "p", "pp", "q", "q", "r", "é", "z"]
_NUMBERS = [*range(-2, 6), *range(3), -9, 13, -(2**63) + 1, 2**63 - 1]


class ViewOracle(Oracle):
    def define(self, view: str, query: str) -> None:
        self._database.execute(f"CREATE OR REPLACE VIEW {view} AS {query}")

    def select(self, query: str, *params: Any) -> list[tuple[Any, ...]]:
        """In the query's own order."""
        return self._database.execute(query, params).fetchall()


@dataclass
class Read:
    """`ordered_by` holds the places, among the selected columns, of those that fix the order."""

    sql: str = ""
    params: list[Any] = field(default_factory=list)
    ordered_by: list[int] = field(default_factory=list)


def random_indexes(rng: random.Random, view: str) -> str:
    indexes = {tuple(rng.sample(COLUMNS, rng.randint(1, 3))) for _ in range(3)}
    return "".join(f"CREATE INDEX ON {view} ({', '.join(index)});" for index in sorted(indexes))


def random_read(rng: random.Random, views: Sequence[str]) -> Read:
    read = Read()
    selected = rng.sample(COLUMNS, rng.randint(1, 4))
    conditions = [_condition(rng, read) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    read.sql = f"SELECT {', '.join(selected)} FROM {rng.choice(views)}"
    if conditions:
        read.sql += f" WHERE {rng.choice([' AND '] * 4 + [' OR ']).join(conditions)}"
    read.ordered_by = rng.sample(range(len(selected)), rng.randint(0, len(selected)))
    if read.ordered_by:
        directions = ["", "", "", " DESC", " DESC", " NULLS LAST", " DESC NULLS FIRST"]
        terms = (selected[place] + rng.choice(directions) for place in read.ordered_by)
        read.sql += f" ORDER BY {', '.join(terms)}"
    # Only where ties are equal rows does LIMIT have one right answer.
    if len(read.ordered_by) == len(selected) and rng.random() < 0.6:
        read.sql += f" LIMIT {rng.randint(0, 12)}" + rng.choice(["", " OFFSET 1", " OFFSET 5"])
    return read


def _condition(rng: random.Random, read: Read) -> str:
    column = rng.choice(COLUMNS)

    def value() -> str:
        chosen = rng.choice(_STRINGS) if column == "k" else rng.choice(_NUMBERS)
        if rng.random() < 0.5:
            read.params.append(None if rng.random() < 0.08 else chosen)
            return f"${len(read.params)}"
        has_fraction = isinstance(chosen, int) and abs(chosen) < 20 and rng.random() < 0.15
        return f"{chosen}.5" if has_fraction else repr(chosen)

    comparison = rng.choice(["=", "=", "=", "<", "<=", ">", ">=", "<>"])
    negation = rng.choice(["", "", "", "NOT "])
    match rng.randrange(9):
        case 0:
            return f"{value()} {comparison} {column}"
        case 1 | 2:
            return f"{column} {negation}IN ({', '.join(value() for _ in range(rng.randint(1, 5)))})"
        case 3:
            return f"{column} {negation}BETWEEN {value()} AND {value()}"
        case 4:
            return f"{column} IS {negation}NULL"
        case 5 if column == "k":
            return f"k {negation}LIKE {rng.choice(['p%', 'é%', '%', '_', 'q'])!r}"
        case 5:
            return f"({column} IS {negation}DISTINCT FROM {value()})"
        case _:
            return f"{column} {comparison} {value()}"
