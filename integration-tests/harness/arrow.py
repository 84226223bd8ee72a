"""Turns JSON rows into the typed columns that a Kafka-to-Iceberg writer would store."""

import base64
import json
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import pyarrow as pa

from harness.client import Json
from harness.sql import Column, SqlType

# Iceberg has no integer narrower than 32 bits, and keeps times in microseconds.
_SCALARS = {
    "BOOLEAN": pa.bool_(),
    **dict.fromkeys(("TINYINT", "SMALLINT", "INT"), pa.int32()),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    **dict.fromkeys(("CHAR", "VARCHAR", "STRING"), pa.string()),
    **dict.fromkeys(("BINARY", "VARBINARY", "BYTES"), pa.binary()),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_LTZ": pa.timestamp("us", "UTC"),
}
_DECIMAL_CONTEXT = Context(prec=76, rounding=ROUND_HALF_UP)


def to_arrow(columns: Sequence[Column], rows: Iterable[Json]) -> pa.Table:
    """Rows are in the notation of Flink's JSON format; a missing field is NULL."""
    listed = list(rows)
    arrays = {}
    for column in columns:
        kind = _arrow_type(column.type)
        arrays[column.name] = pa.array([_value(row.get(column.name), kind) for row in listed], kind)
    return pa.table(arrays)


def _arrow_type(sql_type: SqlType) -> pa.DataType:
    children = [_arrow_type(child.type) for child in sql_type.children]
    match sql_type.name:
        case "DECIMAL":
            return pa.decimal128(*(sql_type.sizes or (10,)))
        case "ARRAY":
            return pa.list_(children[0])
        case "MAP":
            return pa.map_(*children)
        case "MULTISET":
            return pa.map_(children[0], pa.int32())
        case "ROW":
            return pa.struct(list(zip((c.name for c in sql_type.children), children, strict=True)))
        case name:
            return _SCALARS[name]


def _value(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_integer(kind):
        return int(value)
    if pa.types.is_string(kind):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if pa.types.is_floating(kind):
        return float(value)
    if pa.types.is_decimal(kind):
        return Decimal(str(value)).quantize(Decimal(1).scaleb(-kind.scale), None, _DECIMAL_CONTEXT)
    if pa.types.is_binary(kind):
        return base64.b64decode(value)
    if pa.types.is_date(kind):
        return date.fromisoformat(value)
    if pa.types.is_time(kind):
        return time.fromisoformat(value)
    if pa.types.is_timestamp(kind):
        # A number is a Kafka timestamp, in milliseconds.
        return value * 1000 if isinstance(value, int) else datetime.fromisoformat(value)
    if pa.types.is_map(kind):
        return [(_value(k, kind.key_type), _value(v, kind.item_type)) for k, v in value.items()]
    if pa.types.is_list(kind):
        return [_value(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: _value(value.get(field.name), field.type) for field in kind}
    return value
