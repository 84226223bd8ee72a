"""Types, encodings, paths and refs."""

from spark.table import EVERYTHING, MERGE_ON_READ, Table


def _types(t: Table, version: int, properties: dict[str, str]) -> None:
    columns = """id INT, flag BOOLEAN, big BIGINT, single FLOAT, ratio DOUBLE, price DECIMAL(9, 2),
        mid DECIMAL(18, 3), wide DECIMAL(38, 10), label STRING, raw BINARY, day DATE,
        seen TIMESTAMP, wall TIMESTAMP_NTZ, list ARRAY<ARRAY<INT>>, sizes MAP<INT, STRING>,
        nest STRUCT<a: INT>"""
    t.create(columns, version, properties=properties)
    t.insert(f"""VALUES
        (1, true, -9223372036854775808, 1.5, double('NaN'), -9999999.99, 0.001,
         9999999999999999999999999999.9999999999, 'żółw 🐢', X'00FF', DATE '0001-01-01',
         TIMESTAMP '1969-12-31 23:59:59.999999', TIMESTAMP_NTZ '9999-12-31 23:59:59.999999',
         array(array(1, NULL), array(), NULL), map(1, 'a', 2, NULL), named_struct('a', NULL)),
        (2{", NULL" * 15})""")
    t.sql("UPDATE $t SET id = 3 WHERE id = 2")
    t.read()


def types_v1(t: Table) -> None:
    """Every type that Spark has, with gzipped metadata."""
    _types(t, 1, {"write.metadata.compression-codec": "gzip"})


def types_v2(t: Table) -> None:
    """The same with no column metrics, and Parquet's second page format."""
    _types(t, 2, {"write.metadata.metrics.default": "none", "write.parquet.page-version": "v2"})


def types_v3(t: Table) -> None:
    """The same with row lineage columns in the file."""
    _types(t, 3, {})


def types_beyond_spark(t: Table) -> None:
    """Spark cannot read these, so the answer is what was written."""
    t.create("id INT", 3)
    t.insert("VALUES (1)")
    uuid = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
    instant = "2024-02-29T01:02:03.123456789"
    t.add_column("token", "uuid", uuid)
    t.add_column("clock", "time")
    t.add_column("pair", "fixed[2]")
    t.add_column("wall", "timestamp_ns")
    t.add_column("seen", "timestamptz_ns")
    row = {"id": 2, "token": uuid.replace("f", "0"), "clock": "23:59:58.123", "wall": instant}
    with t.delta() as delta:
        delta.insert(row | {"pair": "00FF", "seen": f"{instant}+00:00"})
    columns = "id INT, token STRING, clock TIME(3), pair BYTES, wall TIMESTAMP(6)"
    old = {"id": 1, "token": uuid} | dict.fromkeys(["clock", "pair", "wall", "seen"])
    new = row | {"pair": "AP8=", "wall": instant[:-3], "seen": f"{instant[:-3]}Z"}
    t.record([*columns.split(", "), "seen TIMESTAMP_LTZ(6)"], {EVERYTHING: [old, new]})


def codecs(t: Table) -> None:
    """A file in each of Parquet's codecs, and a manifest in each of Avro's."""
    t.create("id INT, label STRING")
    pairs = [
        ("uncompressed", "uncompressed"),
        ("snappy", "snappy"),
        ("gzip", "gzip"),
        ("zstd", "zstd"),
        ("lz4", "gzip"),
        ("lz4_raw", "gzip"),
    ]
    for number, (data, manifest) in enumerate(pairs):
        t.alter(f"""SET TBLPROPERTIES ('write.parquet.compression-codec' = '{data}',
                                       'write.manifest.compression-codec' = '{manifest}')""")
        t.insert(f"VALUES ({number}, repeat('{data}', 50))")
    t.read()


def awkward_names(t: Table) -> None:
    """Partition values that are escaped in paths, and column names that are escaped in files."""
    t.create("id INT, `the place` STRING, `$$a-b.c` INT", 2, "`the place`", MERGE_ON_READ)
    t.insert("""SELECT CAST(id AS INT), place, 1 FROM range(2),
                VALUES ('a b'), ('a+b'), ('50%'), ('a%20b'), ('x/y'), ('żółw'), ('q?#=&'), ('')
                AS places(place)""")
    t.sql("DELETE FROM $t WHERE id % 2 = 1")
    t.read()
    t.export()


def thousands_of_files(t: Table) -> None:
    """2,000 files of two rows."""
    t.create("id INT", 2, "truncate(2, id)", {"write.spark.fanout.enabled": "false"})
    t.insert("SELECT CAST(id AS INT) FROM range(4000)")
    assert t.scalar("SELECT COUNT(*) FROM $t.data_files") == 2000
    t.read()


def branches_and_tags(t: Table) -> None:
    """Refs that diverge, each with its own deletes, and a main branch that was rolled back."""
    t.create("id INT", properties=MERGE_ON_READ)
    t.insert("VALUES (1), (2), (3)")
    first = str(t.java().currentSnapshot().snapshotId())
    t.alter("CREATE TAG audited", "CREATE BRANCH trial")
    t.sql("DELETE FROM $t.branch_trial WHERE id % 3 = 1", "INSERT INTO $t.branch_trial VALUES (4)")
    t.sql("DELETE FROM $t WHERE id % 3 = 2")
    kept = t.java().currentSnapshot().snapshotId()
    t.insert("VALUES (5)")
    t.call("rollback_to_snapshot", f"snapshot_id => {kept}")
    t.read(ids=[1, 3])
    t.read(ids=[1, 3], branch="main")
    t.read(ids=[2, 3, 4], branch="trial")
    t.read(ids=[1, 2, 3], tag="audited")
    t.read(ids=[1, 2, 3], snapshot_id=first)


def never_written(t: Table) -> None:
    """It has no snapshot."""
    t.create("id INT", 3)
    t.read(ids=[])


def unread_variant(t: Table) -> None:
    """Variant columns, at the top and in a struct, that the declaration leaves out."""
    t.create("id INT, payload VARIANT, nest STRUCT<v: VARIANT, a: INT>, label STRING", 3)
    t.insert(
        """SELECT 1, parse_json('{"a": 1}'), named_struct('v', parse_json('[2]'), 'a', 3), 'x'"""
    )
    rows = [{"id": 1, "nest": {"a": 3}, "label": "x"}]
    t.record(["id INT", "nest ROW<a INT>", "label STRING"], {EVERYTHING: rows})


TABLES = [
    types_v1,
    types_v2,
    types_v3,
    types_beyond_spark,
    codecs,
    awkward_names,
    thousands_of_files,
    branches_and_tags,
    never_written,
    unread_variant,
]
