"""What a table makes of given records: their rows, or the error that they cause."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.client import Json
from harness.kafka import Record
from harness.registry import Registry
from harness.scenario import Scenario
from harness.source import Source

EVERYTHING = "CREATE MATERIALIZED VIEW v AS SELECT * FROM t;"


def table(
    scenario: Scenario,
    columns: str,
    value_format: str = "json",
    registry: Registry | None = None,
    options: dict[str, str] | None = None,
) -> Source:
    """An appending table named `t`."""
    source = scenario.source("t", columns)
    source.options["format"] = value_format
    if registry:
        source.options[f"{value_format}.url"] = registry.url
    source.options |= options or {}
    return source


def decoded(scenario: Scenario, source: Source, records: Sequence[Record | bytes]) -> list[Json]:
    """The rows in order. Records are sent as a backlog and again live, and must read the same."""
    source.columns += ", record_offset BIGINT METADATA FROM 'offset' VIRTUAL"
    source.topic.produce(map(_fresh, records))
    job = scenario.live(EVERYTHING, source, name=source.lake_name)
    source.topic.produce(map(_fresh, records))
    backlog: list[Json] = []
    live: list[Json] = []
    for row in sorted(job.rows("v"), key=lambda row: row["record_offset"]):
        (backlog if row.pop("record_offset") < len(records) else live).append(row)
    assert backlog == live
    job.delete()
    return live


def decoded_values(
    scenario: Scenario, source: Source, records: Sequence[Record | bytes]
) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in decoded(scenario, source, records)]


def rejection(scenario: Scenario, source: Source, record: Record | bytes) -> str:
    """The message with which this record fails a job, which names the record's position."""
    (sent,) = source.topic.produce([_fresh(record)])
    job = scenario.submit(EVERYTHING, source, name=source.lake_name)
    status = job.wait_for_state("failed", "live")
    assert status["state"] == "failed", f"it was read as {job.rows('v')}"
    message: str = job.wait_for_failure("bad_record")["message"]
    assert source.topic.name in message
    assert f"offset {sent.offset}" in message
    job.delete()
    return message


def _fresh(record: Record | bytes) -> Record:
    return Record(record) if isinstance(record, bytes) else replace(record)
