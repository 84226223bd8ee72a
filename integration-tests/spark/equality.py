"""Equality deletes. A query that leaves out the key must lose the same rows."""

from spark.table import EVERYTHING, MERGE_ON_READ, Row, Table

IDS = "SELECT id FROM t"
COUNT = "SELECT COUNT(*) AS n FROM t"


def equality_sequence_numbers(t: Table) -> None:
    """A delete reaches only older files. Within its commit, Flink deletes by position."""
    t.create("id INT, code STRING")
    t.insert("VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'a')")
    with t.delta() as delta:
        delta.delete({"code": "a"}, {"code": "d"})
        delta.insert({"id": 5, "code": "a"}, {"id": 6, "code": "d"}, {"id": 7, "code": "d"})
        delta.delete_position(1)
    t.insert("VALUES (8, 'a'), (9, 'b')")
    with t.delta() as delta:
        delta.delete({"code": "b"})
    t.insert("VALUES (10, 'b')")
    t.read(IDS, COUNT, ids=[3, 5, 7, 8, 10])
    t.export()


def equality_repeated_key(t: Table) -> None:
    """One key is deleted and comes back, again and again, in manifests that were merged."""
    t.create("id INT, code STRING", properties={"commit.manifest.min-count-to-merge": "2"})
    for number in range(6):
        with t.delta() as delta:
            delta.delete({"code": "a"})
            delta.insert({"id": number, "code": "a"}, {"id": 10 + number, "code": "z"})
    t.call("rewrite_manifests")
    t.read(IDS, ids=[5, *range(10, 16)])


def equality_after_compaction(t: Table) -> None:
    """A compacted file is newer than a delete, but its data is older."""
    t.create("id INT, code STRING")
    t.insert("VALUES (1, 'a'), (2, 'b')")
    before = t.java().currentSnapshot()
    old = before.addedDataFiles(t.java().io()).iterator().next()
    with t.delta() as delta:
        delta.delete({"code": "a"})
    t.session._jvm.Delta.rewrite(t.java(), old, before.sequenceNumber())
    t.read(IDS, ids=[2])


def equality_null_keys(t: Table) -> None:
    """NULL matches NULL, and neither zero nor the empty string."""
    t.create("id INT, a STRING, b INT")
    t.insert("""VALUES (1, NULL, NULL), (2, NULL, 0), (3, '', NULL), (4, '', 0), (5, 'x', NULL),
                       (6, 'x', 1), (7, NULL, 1), (8, 'y', 2)""")
    with t.delta() as delta:
        delta.delete({"a": None, "b": None}, {"a": "x", "b": None}, {"a": "", "b": 0})
    t.read(IDS, ids=[2, 3, 6, 7, 8])


def equality_several_keys(t: Table) -> None:
    """Files with different keys, and a column that is no key. ('ab', 'c') is not ('a', 'bc')."""
    t.create("id INT, a STRING, b STRING")
    t.insert("VALUES (1, 'ab', 'c'), (2, 'a', 'bc'), (3, 'p', 'q'), (4, 'q', 'p'), (5, 'r', 's')")
    t.insert("VALUES (6, 't', 'u'), (7, 'v', 'w')")
    with t.delta() as delta:
        delta.delete({"a": "ab", "b": "c"})
        delta.delete({"b": "q"})
        delta.delete({"a": "r", "b": "stale"}, by=["a"])
        delta.delete({"a": "t", "b": "u"}, by=["b", "a"])
    t.read(IDS, ids=[2, 4, 7])


def equality_key_types(t: Table) -> None:
    """A key of each type deletes one row."""
    t.create("""id INT, flag BOOLEAN, price DECIMAL(9, 2), wide DECIMAL(30, 4), day DATE,
                seen TIMESTAMP, wall TIMESTAMP_NTZ, raw BINARY""")
    t.insert("""SELECT CAST(id AS INT), id = 0, -id, id, DATE '2024-01-01' + CAST(id AS INT),
                       timestamp_micros(id), CAST(timestamp_micros(id) AS TIMESTAMP_NTZ),
                       unhex(concat('0', id)) FROM range(9)""")
    with t.delta() as delta:
        delta.delete({"flag": True})
        delta.delete({"price": "-1.00"})
        delta.delete({"wide": "2.0000"})
        delta.delete({"day": "2024-01-04"})
        delta.delete({"seen": "1970-01-01T00:00:00.000004+00:00"})
        delta.delete({"wall": "1970-01-01T00:00:00.000005"})
        delta.delete({"raw": "06"})
    t.read(IDS, ids=[7, 8])


def equality_nested_key(t: Table) -> None:
    """The key is in a struct, under the name of a top-level column."""
    t.create("id INT, owner STRUCT<name: STRING, id: INT>")
    t.insert("""VALUES (1, ('ada', 2)), (2, ('bob', 3)), (3, ('cy', 1)), (4, ('di', NULL)),
                       (5, ('ed', 5))""")
    with t.delta() as delta:
        delta.delete({"owner": {"id": 2}}, {"owner": {"id": None}})
    t.read(IDS, "SELECT t.owner.name AS name FROM t", ids=[2, 3, 5])


def equality_partitioned(t: Table) -> None:
    """A delete stays in its partition and its spec, unless that spec has no fields."""
    t.create("id INT, region STRING, code STRING")
    t.insert("VALUES (1, 'eu', 'a'), (2, 'eu', 'g')")
    t.alter("ADD PARTITION FIELD region")
    t.insert("""VALUES (3, 'eu', 'a'), (4, 'us', 'a'), (5, NULL, 'a'), (6, 'us', 'g'),
                       (7, NULL, 'n'), (8, 'eu', 'n'), (9, NULL, 'g')""")
    t.alter("REPLACE PARTITION FIELD region WITH truncate(2, region) AS prefix")
    t.insert("VALUES (10, 'eu', 'a'), (11, 'eu', 'g')")
    t.alter("REPLACE PARTITION FIELD prefix WITH region")
    with t.delta() as delta:
        delta.delete({"code": "a"}, partition={"region": "eu"})
        delta.delete({"code": "n"}, partition={"region": None})
        delta.delete({"code": "g"})
    t.read(IDS, ids=[1, 4, 5, 8, 10])


def equality_evolved_key(t: Table) -> None:
    """The key is widened and renamed between deletes. Another is newer than the first file."""
    t.create("id INT, code INT")
    t.insert("VALUES (1, 1), (2, 2)")
    t.alter("ADD COLUMN extra STRING")
    t.insert("VALUES (3, 3, 'x'), (4, 4, 'x'), (5, 5, 'x'), (6, 6, NULL), (7, 7, '')")
    with t.delta() as delta:
        delta.delete({"code": 3})
    t.alter("ALTER COLUMN code TYPE BIGINT", "RENAME COLUMN code TO serial")
    with t.delta() as delta:
        delta.delete({"serial": 4}, {"serial": 2**32 + 5})
        delta.delete({"extra": None})
    t.read(IDS, ids=[5, 7])


def equality_dropped_key(t: Table) -> None:
    """The key's column is dropped, and its name is used again. The delete still holds."""
    t.create("id INT, code STRING")
    t.insert("VALUES (1, 'a'), (2, 'b'), (3, NULL)")
    with t.delta() as delta:
        delta.delete({"code": "a"})
    t.alter("DROP COLUMN code")
    t.read(ids=[2, 3])
    t.alter("ADD COLUMN code STRING")
    # Spark now fails on the two columns of one name.
    rows: list[Row] = [{"id": 2, "code": None}, {"id": 3, "code": None}]
    t.record(["id INT", "code STRING"], {EVERYTHING: rows})


def equality_key_absent_from_files(t: Table) -> None:
    """The key's value is the partition's, or the column's default."""
    t.create("id INT, region STRING", 3, "region")
    with t.delta() as delta:
        delta.insert({"id": 1}, {"id": 2}, partition={"region": "eu"}, without="region")
        delta.insert({"id": 3}, {"id": 4}, partition={"region": "us"}, without="region")
    t.add_column("tier", "int", 7)
    with t.delta() as delta:
        delta.delete({"id": 1, "region": "eu"}, partition={"region": "eu"})
        delta.delete({"id": 3, "tier": 7}, {"id": 4, "tier": None}, partition={"region": "us"})
    t.read(IDS, ids=[2, 4])


def equality_with_deletion_vectors(t: Table) -> None:
    """Both kinds on one file: positions count the rows that equality deletes remove."""
    t.create("id INT", 3, properties=MERGE_ON_READ)
    t.insert("SELECT CAST(id AS INT) FROM range(10)")
    with t.delta() as delta:
        delta.delete({"id": 0}, {"id": 4})
    t.sql("DELETE FROM $t WHERE id % 3 = 2")
    t.read(COUNT, ids=[1, 3, 6, 7, 9])


def equality_many_files(t: Table) -> None:
    """500 delete files over 200,000 rows: minutes of work if each row meets each key."""
    t.create("id BIGINT, cents BIGINT")
    for first in range(4):
        t.insert(f"SELECT id, id % 1000 FROM range({first}, 200000, 4)")
    with t.delta() as delta:
        for first in range(500):
            delta.delete(*({"id": key} for key in range(first, 200_000, 1009)))
    t.read("SELECT cents, COUNT(*) AS n, SUM(id) AS total FROM t GROUP BY cents", whole=False)


TABLES = [
    equality_sequence_numbers,
    equality_repeated_key,
    equality_after_compaction,
    equality_null_keys,
    equality_several_keys,
    equality_key_types,
    equality_nested_key,
    equality_partitioned,
    equality_evolved_key,
    equality_dropped_key,
    equality_key_absent_from_files,
    equality_with_deletion_vectors,
    equality_many_files,
]
