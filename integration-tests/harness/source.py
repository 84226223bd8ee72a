"""A table as a job sees it: a topic, its DDL, and optionally its history in the lake."""

import random
from collections.abc import Iterable
from enum import Enum

import pyarrow as pa

from harness.arrow import to_arrow
from harness.client import Json
from harness.kafka import Record, Topic, last_offsets
from harness.lake import Lake, shuffled_files
from harness.sql import Column, SqlType, physical_columns, with_clause

OP_COLUMN = "change_op"


class Encoding(Enum):
    """What a topic's records mean."""

    APPEND = "json"
    DEBEZIUM = "debezium-json"
    UPSERT = "upsert"


class Layout(Enum):
    """What the lake keeps of a topic."""

    PAYLOADS = "each record's value: a row, or Debezium's before, after and op"
    VERSIONS = "every version of each keyed row, flat, with deletions marked in an op column"
    CURRENT = "the latest version of each keyed row that still exists"


class Source:
    """`options` is the WITH clause, and may be edited before the DDL is taken."""

    def __init__(
        self, name: str, columns: str, topic: Topic, lake: Lake, encoding: Encoding
    ) -> None:
        self.name = name
        self.columns = columns
        self.topic = topic
        self.lake = lake
        self.encoding = encoding
        self.lake_name = topic.name.replace("-", "_").lower()
        self.seams: dict[int, int] = {}
        self.options = {
            "connector": "upsert-kafka" if encoding is Encoding.UPSERT else "kafka",
            "topic": topic.name,
            "properties.bootstrap.servers": topic.kafka.address,
        }
        if encoding is Encoding.UPSERT:
            self.options |= {"key.format": "json", "value.format": "json"}
        else:
            self.options["format"] = encoding.value

    def ddl(self) -> str:
        return f"CREATE TABLE `{self.name}` ({self.columns}) {with_clause(self.options)};"

    def produce(self, values: Iterable[Json | bytes | None], partition: int = 0) -> list[Record]:
        return self.topic.produce(Record(value, partition=partition) for value in values)

    def archive(
        self,
        records: Iterable[Record] | None = None,
        *,
        layout: Layout | None = None,
        files: int = 3,
        rng: random.Random | None = None,
        timestamp_type: str = "BIGINT",
    ) -> None:
        """Make these records (by default, all so far) the table's history, in shuffled files."""
        layout = layout or (
            Layout.VERSIONS if self.encoding is Encoding.UPSERT else Layout.PAYLOADS
        )
        kept = self._kept(self.topic.records if records is None else records, layout)
        self.seams = {partition: last + 1 for partition, last in last_offsets(kept).items()}
        rows = self.history_rows(kept, layout, timestamp_type)
        dealt = shuffled_files(rows, files, rng or random.Random(0))
        self.options |= {
            "history.table": self.lake.create_table(self.lake_name, rows.schema, dealt),
            "history.partition-column": "kafka_partition",
            "history.offset-column": "kafka_offset",
            "history.timestamp-column": "kafka_timestamp",
        }
        if layout is Layout.VERSIONS:
            self.options["history.op-column"] = OP_COLUMN

    def archive_more(self, records: Iterable[Record] | None = None) -> None:
        """Add a snapshot with those of these records that lie beyond the seam."""
        layout = Layout.VERSIONS if self.encoding is Encoding.UPSERT else Layout.PAYLOADS
        offered = self.topic.records if records is None else records
        new = [r for r in self._kept(offered, layout) if r.offset >= self.seams.get(r.partition, 0)]
        self.lake.append(self.lake_name, [self.history_rows(new, layout)])
        self.seams |= {partition: last + 1 for partition, last in last_offsets(new).items()}

    def expire_archived(self, overlap: int = 0) -> None:
        """Delete from Kafka what the lake holds, so that only the lake can supply it."""
        for partition, seam in self.seams.items():
            if seam > overlap:
                self.topic.delete_records(seam - overlap, partition)

    def history_rows(
        self,
        records: Iterable[Record],
        layout: Layout = Layout.PAYLOADS,
        timestamp_type: str = "BIGINT",
    ) -> pa.Table:
        """Records as lake rows, with their Kafka positions."""
        columns = physical_columns(self.columns)
        if layout is Layout.VERSIONS:
            columns.append(Column(OP_COLUMN, SqlType("STRING")))
        elif layout is Layout.PAYLOADS and self.encoding is Encoding.DEBEZIUM:
            row = SqlType("ROW", children=tuple(columns))
            columns = [Column("before", row), Column("after", row), Column("op", SqlType("STRING"))]
        columns += physical_columns(
            f"kafka_partition INT, kafka_offset BIGINT, kafka_timestamp {timestamp_type}"
        )
        return to_arrow(
            columns,
            (
                (record.value if layout is Layout.PAYLOADS else self._version(record))
                | {
                    "kafka_partition": record.partition,
                    "kafka_offset": record.offset,
                    "kafka_timestamp": record.timestamp_ms,
                }
                for record in records
            ),
        )

    def _kept(self, records: Iterable[Record], layout: Layout) -> list[Record]:
        """Only in an upsert topic does a tombstone say anything."""
        kept = [r for r in records if r.value is not None or self.encoding is Encoding.UPSERT]
        if layout is not Layout.CURRENT:
            return kept
        latest = {repr(r.key): r for r in sorted(kept, key=lambda r: r.offset)}
        return [r for r in latest.values() if self._version(r)[OP_COLUMN] != "d"]

    def _version(self, record: Record) -> Json:
        """A keyed record as a flat row."""
        value = record.value
        if self.encoding is Encoding.DEBEZIUM:
            return {**(value["after"] or value["before"]), OP_COLUMN: value["op"]}
        return {**record.key, **(value or {}), OP_COLUMN: "d" if value is None else "u"}


def upsert(key: Json, fields: Json | None, partition: int = 0) -> Record:
    """A record of an upsert topic; without fields, a tombstone."""
    return Record(None if fields is None else key | fields, key, partition)


def debezium(before: Json | None, after: Json | None, partition: int = 0) -> Record:
    """A Debezium event for a table whose key is `id`."""
    op = "c" if before is None else "d" if after is None else "u"
    row = after or before
    assert row, "an event needs a row"
    return Record({"before": before, "after": after, "op": op}, {"id": row["id"]}, partition)
