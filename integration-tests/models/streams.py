"""Random change streams, and the table that each one leaves."""

import random

from harness.client import Json
from harness.kafka import Record
from harness.source import Encoding, debezium, upsert

KEYS = 14


class RandomStream:
    """Values come from few choices, so that joins match and groups collide."""

    def __init__(self, rng: random.Random, encoding: Encoding, partitions: int) -> None:
        self.encoding = encoding
        self.partitions = partitions
        self.rows: dict[int, Json] = {}
        self._rng = rng

    @property
    def columns(self) -> str:
        key = "" if self.encoding is Encoding.APPEND else ", PRIMARY KEY (id) NOT ENFORCED"
        return f"id BIGINT, k STRING, a BIGINT, b BIGINT{key}"

    def changes(self, count: int) -> list[Record]:
        """The next records. Afterwards `rows` is the table with them applied."""
        return [record for _ in range(count) for record in self._change()]

    def _change(self) -> list[Record]:
        rng = self._rng
        key = len(self.rows) if self.encoding is Encoding.APPEND else rng.randrange(KEYS)
        partition = key % self.partitions
        before = self.rows.pop(key, None)
        after = None
        if before is None or rng.random() < 0.7:
            after = self.rows[key] = {
                "id": key,
                "k": rng.choice([None, "p", "p", "q", "q", "r", "é"]),
                "a": rng.choice([None, *range(5), *range(5)]),
                "b": rng.choice([None, *range(-4, 8)]),
            }
        match self.encoding:
            case Encoding.APPEND:
                return [Record(after, partition=partition)]
            case Encoding.UPSERT:
                return [upsert({"id": key}, after, partition)]
            case Encoding.DEBEZIUM:
                tombstones = [] if after else [Record(None, {"id": key}, partition)]
                return [debezium(before, after, partition), *tombstones]
