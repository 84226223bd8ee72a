"""The seam is found from the lake's rows, and each record counts once on one side of it."""

from collections.abc import Callable

import pyarrow as pa
import pytest

from harness.kafka import COMPACT_EAGERLY, Record
from harness.scenario import Scenario
from harness.source import Source
from harness.waiting import wait_until
from models.orders import COLUMNS, SPEND, assert_exact, order, place, spend


def orders_from(first: int, count: int) -> list[Record]:
    return [Record(order(number)) for number in range(first, first + count)]


@pytest.mark.parametrize("overlap", [0, 3, 20])
def test_records_in_both_the_lake_and_kafka_count_once(
    scenario: Scenario, orders: Source, overlap: int
) -> None:
    place(orders, 20)
    orders.archive()
    orders.expire_archived(overlap)
    place(orders, 5)
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    place(orders, 5)
    assert_exact(job)
    assert job.seams("orders") == {0: 20}


def test_each_partition_has_its_own_seam_and_one_missing_from_the_lake_starts_at_zero(
    scenario: Scenario,
) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=3)
    seams = {0: 10, 1: 4, 2: 0}
    orders.archive(r for r in place(orders, 30) if r.offset < seams[r.partition])
    orders.expire_archived()
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == seams


def test_files_out_of_order_and_empty_files(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 30)
    orders.archive(records[20:])
    empty = orders.history_rows([])
    scenario.lake.append(orders.lake_name, [empty, orders.history_rows(records[9::-1])])
    scenario.lake.append(orders.lake_name, [orders.history_rows(records[10:20]), empty])
    orders.expire_archived()
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == {0: 30}


def test_duplicate_rows_count_once_and_are_reported(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 20)
    orders.archive(records + records[5:9] + records[-1:] * 2)
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.table("orders")["duplicate_rows"] == 6


def test_a_file_listed_twice_counts_once(scenario: Scenario, orders: Source) -> None:
    place(orders, 20)
    orders.archive()
    table = scenario.lake.table(orders.lake_name)
    again = next(iter(table.scan().plan_files())).file
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(again)
    assert_exact(scenario.live(SPEND, orders))


def test_equal_payloads_at_different_offsets_are_not_duplicates(
    scenario: Scenario, orders: Source
) -> None:
    orders.produce([order(1)] * 6)
    orders.archive()
    assert_exact(scenario.live(SPEND, orders))


def test_offsets_absent_from_the_lake_are_counted(scenario: Scenario, orders: Source) -> None:
    records = place(orders, 20)
    kept = records[:5] + records[8:]
    orders.archive(kept)
    orders.expire_archived()
    job = scenario.live(SPEND, orders)
    assert job.values("spend") == spend(kept)
    assert job.table("orders")["missing_offsets"] == 3


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_an_empty_table_leaves_everything_to_kafka(
    scenario: Scenario, orders: Source, has_snapshot: bool
) -> None:
    orders.archive()
    if has_snapshot:
        scenario.lake.append(orders.lake_name, [orders.history_rows([])])
    place(orders, 10)
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == {0: 0}


def test_a_silent_topic_goes_live_on_history_alone(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    orders.archive()
    orders.expire_archived()
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.table("orders")["lag"] == 0


def test_a_topic_that_never_had_a_record_goes_live(scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    assert job.rows("spend") == []
    place(orders, 3)
    assert_exact(job)


def test_kafka_alone_starts_at_the_earliest_retained_offset(
    scenario: Scenario, orders: Source
) -> None:
    records = place(orders, 20)
    orders.topic.delete_records(before=6)
    assert scenario.live(SPEND, orders).values("spend") == spend(records[6:])


@pytest.mark.parametrize("archived", [0, 3, 12])
def test_compaction_gaps_are_not_errors(scenario: Scenario, archived: int) -> None:
    orders = scenario.source("orders", COLUMNS, config=COMPACT_EAGERLY)
    # Timestamps that are far apart roll a segment for each record. Only key 0 is ever replaced,
    # and the active segment is never compacted.
    for number in range(16):
        key = number if number % 4 == 0 else 0
        orders.topic.produce([Record(order(number), key, timestamp_ms=(number + 1) * 60_000)])
    settled = [4, 8, 12, 14, 15]
    wait_until(lambda: orders.topic.retained_offsets() == settled, "compaction")
    records = orders.topic.records
    if archived:
        orders.archive(records[:archived])
    job = scenario.live(SPEND, orders)
    assert job.values("spend") == spend(
        r for r in records if r.offset < archived or r.offset in settled
    )


@pytest.mark.parametrize("with_lake", [True, False])
def test_aborted_transactions_are_never_applied(
    scenario: Scenario, orders: Source, with_lake: bool
) -> None:
    topic = orders.topic
    topic.transact(orders_from(0, 4), commit=True)
    if with_lake:
        orders.archive()
    topic.transact(orders_from(100, 3), commit=False)
    topic.transact(orders_from(4, 4), commit=True)
    job = scenario.live(SPEND, orders)
    topic.transact(orders_from(200, 3), commit=False)
    topic.transact(orders_from(8, 4), commit=True)
    assert_exact(job)


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("with_lake", [True, False])
def test_a_trailing_marker_does_not_keep_a_job_from_going_live(
    scenario: Scenario, orders: Source, with_lake: bool, commit: bool
) -> None:
    place(orders, 4)
    orders.topic.transact(orders_from(4, 4), commit=commit)
    if with_lake:
        orders.archive()
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    wait_until(lambda: job.table("orders")["lag"] == 0, "no lag")


def test_an_open_transaction_is_applied_when_it_commits(scenario: Scenario, orders: Source) -> None:
    place(orders, 5)
    with orders.topic.transaction(orders_from(5, 5), commit=True):
        job = scenario.live(SPEND, orders)
        assert_exact(job)
    assert_exact(job)


@pytest.mark.parametrize("while_down", [False, True])
def test_partitions_added_later_are_read_from_their_start(
    scenario: Scenario, orders: Source, while_down: bool
) -> None:
    place(orders, 10)
    orders.archive()
    job = scenario.live(SPEND, orders)
    if while_down:
        scenario.server.kill()
    orders.topic.add_partitions(2)
    place(orders, 12)
    if while_down:
        scenario.server.start()
    wait_until(lambda: len(job.seams("orders")) == 3, "the new partitions")
    assert_exact(job)
    assert job.seams("orders") == {0: 10, 1: 0, 2: 0}


def test_the_snapshot_is_pinned(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    orders.archive()
    pinned = str(scenario.lake.snapshot_id(orders.lake_name))
    job = scenario.live(SPEND, orders)
    scenario.lake.append(orders.lake_name, [orders.history_rows(place(orders, 5))])
    scenario.server.restart()
    assert_exact(job)
    assert job.table("orders")["snapshot"] == pinned


@pytest.mark.parametrize("by_tag", [False, True])
def test_an_older_snapshot_can_be_chosen(scenario: Scenario, orders: Source, by_tag: bool) -> None:
    place(orders, 10)
    orders.archive()
    older = scenario.lake.snapshot_id(orders.lake_name)
    scenario.lake.table(orders.lake_name).manage_snapshots().create_tag(older, "audited").commit()
    scenario.lake.append(orders.lake_name, [orders.history_rows(place(orders, 5))])
    orders.options["history.snapshot"] = "audited" if by_tag else str(older)
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == {0: 10}


def with_history(orders: Source, positions: Callable[[pa.Array, pa.Array], pa.Table]) -> None:
    """Archive every order with position columns that `positions` makes of partition and offset."""
    rows = orders.history_rows(orders.topic.records).combine_chunks()
    extra = positions(rows["kafka_partition"].chunk(0), rows["kafka_offset"].chunk(0))
    rows = rows.select(["id", "customer", "cents"])
    for name in extra.column_names:
        rows = rows.append_column(name, extra[name])
    orders.options["history.table"] = orders.lake.create_table("history", rows.schema, [rows])
    orders.topic.delete_records(before=len(rows))


def position_struct(name: str) -> Callable[[pa.Array, pa.Array], pa.Table]:
    return lambda *arrays: pa.table(
        {name: pa.StructArray.from_arrays(arrays, ["partition", "offset"])}
    )


@pytest.mark.parametrize("prefix", ["_kafka_metadata_", "$$", "cflt_metadata_"])
def test_flat_columns_of_known_writers_are_recognised(
    scenario: Scenario, orders: Source, prefix: str
) -> None:
    place(orders, 10)
    with_history(orders, lambda p, o: pa.table({f"{prefix}partition": p, f"{prefix}offset": o}))
    assert_exact(scenario.live(SPEND, orders))


@pytest.mark.parametrize("struct", ["_kafka_metadata", "redpanda", "kafka"])
def test_structs_of_known_writers_are_recognised(
    scenario: Scenario, orders: Source, struct: str
) -> None:
    place(orders, 10)
    with_history(orders, position_struct(struct))
    assert_exact(scenario.live(SPEND, orders))


def test_a_dot_reaches_into_a_struct(scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    with_history(orders, position_struct("origin"))
    orders.options["history.partition-column"] = "origin.partition"
    orders.options["history.offset-column"] = "origin.offset"
    assert_exact(scenario.live(SPEND, orders))


def test_rows_of_other_topics_move_neither_the_seam_nor_the_totals(
    scenario: Scenario, orders: Source
) -> None:
    records = place(orders, 20)
    orders.archive([])
    files = [
        orders.history_rows(rows).append_column("origin", pa.array([topic] * len(rows)))
        for topic, rows in ((orders.topic.name, records[:8]), ("refunds", records[4:]))
    ]
    orders.options["history.table"] = scenario.lake.create_table("mixed", files[0].schema, files)
    orders.options["history.topic-column"] = "origin"
    job = scenario.live(SPEND, orders)
    assert_exact(job)
    assert job.seams("orders") == {0: 8}


def test_the_lake_is_not_needed_once_live(scenario: Scenario, orders: Source) -> None:
    place(orders, 20)
    orders.archive()
    orders.expire_archived()
    job = scenario.live(SPEND, orders)
    scenario.lake.destroy()
    place(orders, 5)
    assert_exact(job)
    job.pause()
    job.resume()
    scenario.server.restart()
    place(orders, 5)
    assert_exact(job)
