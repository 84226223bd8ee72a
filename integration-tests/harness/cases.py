"""Conformance cases, and how an answer is compared with the one that Flink recorded."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.client import Json
from harness.environment import REPOSITORY
from harness.sql import SqlType, parse_type

CASES_DIRECTORY = REPOSITORY / "integration-tests/conformance"

# The last bits of a float depend on the order of additions and on the maths library.
_SIGNIFICANT_DIGITS = {"FLOAT": 6, "DOUBLE": 12}
_SMALL_INTEGER = re.compile(r"\b(TINYINT|SMALLINT|INT)\b")


@dataclass(frozen=True)
class Case:
    name: str
    query: str
    tables: list[Json]
    columns: list[Json]
    expected: list[list[Any]]
    settings: dict[str, str]

    def check_columns(self, columns: list[Json]) -> None:
        actual = [(column["name"], column["type"]) for column in columns]
        expected = [(column["name"], column["type"]) for column in self.columns]
        if re.search(r"SUM(0`)?\(", self.query.upper()) and len(actual) == len(expected):
            # SUM of a small integer is BIGINT here, and so is what is computed from it.
            widened = [(name, _SMALL_INTEGER.sub("BIGINT", kind)) for name, kind in expected]
            expected = [
                w if a == w else e for a, e, w in zip(actual, expected, widened, strict=True)
            ]
        assert actual == expected, f"columns differ\n  Thawline: {actual}\n  Flink:    {expected}"

    def check_rows(self, rows: list[Json]) -> None:
        names = [column["name"] for column in self.columns]
        assert all(set(row) == set(names) for row in rows), f"expected fields {names}: {rows}"
        actual = self._multiset([[row[name] for name in names] for row in rows], recorded=False)
        expected = self._multiset(self.expected, recorded=True)
        differences = [f"  missing:    {row}" for row in sorted((expected - actual).elements())]
        differences += [f"  unexpected: {row}" for row in sorted((actual - expected).elements())]
        assert not differences, "\n".join([f"rows differ; columns are {names}", *differences])

    def _multiset(self, rows: list[list[Any]], *, recorded: bool) -> Counter[str]:
        types = [parse_type(column["type"]) for column in self.columns]
        return Counter(
            json.dumps(
                [
                    _comparable(value, kind, recorded)
                    for value, kind in zip(row, types, strict=True)
                ],
                ensure_ascii=False,
                sort_keys=True,
            )
            for row in rows
        )


def load_cases() -> list[Case]:
    return [_load(path) for path in sorted(CASES_DIRECTORY.glob("*/*.json"))]


def _load(path: Path) -> Case:
    case = json.loads(path.read_text(encoding="utf-8"))
    name = f"{path.parent.name}/{path.stem}"
    settings = case.get("settings", {})
    return Case(name, case["query"], case["tables"], case["columns"], case["expected"], settings)


def _comparable(value: Any, kind: SqlType, recorded: bool) -> Any:
    """Bring a recorded or an answered value to one notation. A wrong shape is left as it is."""
    match kind.name, value:
        case "FLOAT" | "DOUBLE", int() | float():
            return float(f"{value:.{_SIGNIFICANT_DIGITS[kind.name]}g}")
        case "TIMESTAMP" | "TIMESTAMP_LTZ", str():
            if recorded:
                value = value.replace(" ", "T") + ("Z" if kind.name == "TIMESTAMP_LTZ" else "")
            # A recording has three fractional digits, whatever the type's precision.
            return (
                value
                if kind.sizes == (3,)
                else re.sub(r"\.0*(?=Z?$)|(\.\d*?)0+(?=Z?$)", r"\1", value)
            )
        case "ARRAY", list():
            return [_comparable(item, kind.children[0].type, recorded) for item in value]
        case "MAP", dict():
            return {k: _comparable(v, kind.children[1].type, recorded) for k, v in value.items()}
        case "ROW", dict():
            fields = {field.name: field.type for field in kind.children}
            return {k: _comparable(v, fields[k], recorded) for k, v in value.items()}
        case _:
            return value
