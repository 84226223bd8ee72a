"""Compares whole answers, in any row order, by a row count and a checksum.

Each value becomes a 64-bit word: an integer is itself, a decimal its unscaled value, a string its
CRC-32, a timestamp its milliseconds. A row's words are chained through SplitMix64, and the rows'
hashes are summed. Fingerprint.java computes the same inside Flink.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.arrow import to_arrow
from harness.client import Json
from harness.sql import physical_columns


class WrongAnswerError(Exception):
    """A system's answer differs from the reference."""


@dataclass(frozen=True)
class Fingerprint:
    rows: int
    checksum: int


@dataclass(frozen=True)
class Answer:
    """The reference result of a query. `sample` is one of its rows, as Thawline's JSON has it."""

    schema: pa.Schema
    fingerprint: Fingerprint
    sample: Json

    @staticmethod
    def from_parquet(path: Path) -> "Answer":
        rows = pq.read_table(path)
        sample = rows.slice(len(rows) // 2, 1).cast(_as_served(rows.schema)).to_pylist()[0]
        return Answer(rows.schema, fingerprint(rows.to_batches()), sample)

    def check(self, system: str, actual: Fingerprint) -> None:
        if actual != self.fingerprint:
            raise WrongAnswerError(f"{system} gave {actual}, and DuckDB {self.fingerprint}")


def schema_of(columns: list[Json]) -> pa.Schema:
    """From a view's columns, as a job's status lists them."""
    declared = ", ".join(f"`{column['name']}` {column['type']}" for column in columns)
    schema = to_arrow(physical_columns(declared), []).schema
    millis = pa.timestamp("ms")
    return pa.schema(f.with_type(millis) if pa.types.is_timestamp(f.type) else f for f in schema)


def from_json(rows: list[Json], schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(rows, _as_served(schema)).cast(schema)


def fingerprint(batches: Iterable[pa.RecordBatch]) -> Fingerprint:
    rows = checksum = 0
    for batch in batches:
        hashes = _word(0)
        for column in batch.columns:
            hashes = _mix(pc.add(hashes, _words(column)))
        rows += len(batch)
        checksum += pc.sum(hashes, min_count=0).as_py()
    return Fingerprint(rows, checksum % 2**64)


def _as_served(schema: pa.Schema) -> pa.Schema:
    """Thawline's JSON has decimals and timestamps as strings."""
    return pa.schema(f if pa.types.is_integer(f.type) else f.with_type(pa.string()) for f in schema)


def _words(column: pa.Array) -> pa.Array:
    if column.null_count:
        raise WrongAnswerError("an answer has a NULL, which no benchmark query gives")
    if pa.types.is_string(column.type):
        return pa.array(map(zlib.crc32, column.cast(pa.binary()).to_pylist()), pa.uint64())
    if pa.types.is_decimal(column.type):
        return column.cast(pa.decimal64(18, column.type.scale)).view(pa.uint64())
    return column.cast(pa.int64()).view(pa.uint64())


def _mix(words: pa.Array) -> pa.Array:
    """One step of SplitMix64. Arrow's unchecked arithmetic wraps."""

    def fold(value: pa.Array, bits: int) -> pa.Array:
        return pc.bit_wise_xor(value, pc.shift_right(value, _word(bits)))

    words = pc.add(words, _word(0x9E3779B97F4A7C15))
    words = pc.multiply(fold(words, 30), _word(0xBF58476D1CE4E5B9))
    words = pc.multiply(fold(words, 27), _word(0x94D049BB133111EB))
    return fold(words, 31)


def _word(value: int) -> pa.Scalar:
    return pa.scalar(value, pa.uint64())
