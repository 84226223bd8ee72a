"""Tables that have tests of their own: those that are refused, and the history of topics."""

from pathlib import Path

from spark.table import MERGE_ON_READ, Table

POSITIONS = "kafka_partition INT, kafka_offset BIGINT"


def _one_file_in(t: Table, kind: str) -> None:
    t.create("id INT")
    t.insert("VALUES (1)")
    t.alter("CREATE TAG parquet_only", f"SET TBLPROPERTIES ('write.format.default' = '{kind}')")
    t.insert("VALUES (2)")
    t.read(ids=[1, 2])
    t.read(ids=[1], tag="parquet_only")


def mixed_first(t: Table) -> None:
    """One of its data files is ORC. The name does not say so, since the refusal must."""
    _one_file_in(t, "orc")


def mixed_second(t: Table) -> None:
    """One of its data files is Avro."""
    _one_file_in(t, "avro")


def mixed_deletes(t: Table) -> None:
    """Its data is Parquet, but its delete file is Avro."""
    t.create("id INT")
    t.insert("VALUES (1), (2)")
    with t.delta() as delta:
        delta.delete({"id": 1}, kind="avro")
    t.read(ids=[2])


def lost_delete_file(t: Table) -> None:
    """An equality delete file, which all of its data files need, is gone."""
    t.create("id INT")
    for number in range(4):
        t.insert(f"VALUES (0), ({number})")
    with t.delta() as delta:
        delta.delete({"id": 0})
    t.read(ids=[1, 2, 3])
    Path(t.scalar("SELECT file_path FROM $t.delete_files").removeprefix("file:")).unlink()


def damaged_deletion_vector(t: Table) -> None:
    """One bit of its vector has changed, so that it names another row."""
    t.create("id INT", 3, properties=MERGE_ON_READ)
    t.insert("VALUES (0), (1), (2), (3)")
    t.sql("DELETE FROM $t WHERE id % 4 = 2")
    t.read(ids=[0, 1, 3])
    path = Path(t.scalar("SELECT file_path FROM $t.delete_files").removeprefix("file:"))
    end = t.scalar("SELECT content_offset + content_size_in_bytes FROM $t.delete_files")
    content = bytearray(path.read_bytes())
    # The last position takes two bytes, and the checksum four.
    content[end - 6] ^= 1
    path.write_bytes(content)


def orders_with_deletes(t: Table) -> None:
    """Offsets 0 to 19 of two partitions, less offset 5 of each and the last three of one."""
    t.create(f"id BIGINT, customer BIGINT, cents BIGINT, {POSITIONS}", 3, "", MERGE_ON_READ)
    t.insert(
        "SELECT id, id % 5, 100 + id * 37 % 1009, CAST(id % 2 AS INT), id DIV 2 FROM range(40)"
    )
    t.sql("DELETE FROM $t WHERE kafka_offset = 5 OR (kafka_partition = 1 AND kafka_offset >= 17)")
    t.read()


def upserted_stock(t: Table) -> None:
    """An upsert sink's table. Offset n sets item n % 4 to n, but offsets 6 and 11 delete theirs."""
    t.create(f"item INT, amount INT, {POSITIONS}")
    for offset in range(12):
        with t.delta() as delta:
            delta.delete({"item": offset % 4})
            if offset not in (6, 11):
                position = {"kafka_partition": 0, "kafka_offset": offset}
                delta.insert({"item": offset % 4, "amount": offset} | position)
    t.read()


TABLES = [
    mixed_first,
    mixed_second,
    mixed_deletes,
    lost_delete_file,
    damaged_deletion_vector,
    orders_with_deletes,
    upserted_stock,
]
