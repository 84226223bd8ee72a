"""Compares whole answers, in any row order, by a row count and a checksum.

Each value becomes a 64-bit word: an integer is itself, a decimal its unscaled value, a string its
CRC-32, a date its days, a timestamp its milliseconds. A row's words are chained through SplitMix64,
and the hashes of an array's items, like those of the answer's rows, are summed. Fingerprint.java
computes the same inside Flink.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

NULL_WORD = 0x6E756C6C6E756C6C


class WrongAnswerError(Exception):
    """A system's answer differs from the reference."""


@dataclass(frozen=True)
class Fingerprint:
    rows: int
    checksum: int

    def check(self, system: str, actual: "Fingerprint") -> None:
        if actual != self:
            raise WrongAnswerError(f"{system} gave {actual}, and DuckDB {self}")


def fingerprint(batches: Iterable[pa.RecordBatch]) -> Fingerprint:
    rows = checksum = 0
    for batch in batches:
        rows += len(batch)
        checksum += pc.sum(_chained(batch.columns), min_count=0).as_py()
    return Fingerprint(rows, checksum % 2**64)


def _chained(columns: Iterable[pa.Array]) -> pa.Array:
    hashes = _word(0)
    for column in columns:
        hashes = _mix(pc.add(hashes, _words(column)))
    return hashes


def _words(column: pa.Array) -> pa.Array:
    words = _words_of_values(column)
    return pc.if_else(column.is_null(), _word(NULL_WORD), words) if column.null_count else words


def _words_of_values(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_string_view(kind):
        # Python is called once for each distinct string, and joins repeat most of theirs.
        encoded = column.cast(pa.binary()).dictionary_encode()
        checksums = pa.array(map(zlib.crc32, encoded.dictionary.to_pylist()), pa.uint64())
        return checksums.take(encoded.indices)
    if pa.types.is_struct(kind):
        return _chained(column.flatten())
    if pa.types.is_list(kind):
        items = pa.concat_arrays([pa.array([0], pa.uint64()), _chained([column.values])])
        totals = pc.cumulative_sum(items).take(column.offsets)
        return pc.subtract(totals[1:], totals[:-1])
    if pa.types.is_decimal(kind):
        return column.cast(pa.decimal64(18, kind.scale)).view(pa.uint64())
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_date(kind):
        column = column.cast(pa.int32())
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
