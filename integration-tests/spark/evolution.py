"""Files that were written under another schema or partitioning than the table has now."""

from pathlib import Path

from spark.table import Table


def evolved_columns(t: Table) -> None:
    """Added, dropped, added again, renamed, moved and widened. Filters meet files without them."""
    t.create("id INT, count INT, ratio FLOAT, price DECIMAL(5, 2), note STRING")
    t.insert("VALUES (1, -5, 0.1, -1.25, 'old'), (2, NULL, NULL, NULL, NULL)")
    t.alter(
        "ALTER COLUMN count TYPE BIGINT",
        "ALTER COLUMN ratio TYPE DOUBLE",
        "ALTER COLUMN price TYPE DECIMAL(25, 2)",
        "RENAME COLUMN count TO amount",
        "DROP COLUMN note",
        "ADD COLUMN note STRING",
        "ADD COLUMN added INT FIRST",
        "ADD COLUMN tags ARRAY<STRUCT<name: STRING>>",
        "ADD COLUMN sizes MAP<STRING, INT>",
    )
    t.insert("""VALUES (3, 3, 5000000000, 0.1, 12345678901234567890.12, 'new',
                        array(named_struct('name', 'x')), map('a', 1))""")
    t.read(
        "SELECT id FROM t WHERE added < 5",
        "SELECT id FROM t WHERE added <= 3",
        "SELECT id FROM t WHERE added IS NULL",
        "SELECT id FROM t WHERE amount < 0",
        "SELECT id FROM t WHERE price < 0",
        "SELECT added FROM t",
    )


def swapped_names(t: Table) -> None:
    """Columns of one type trade names, so that only their ids tell them apart."""
    t.create("a INT, b INT, c INT")
    t.insert("VALUES (1, 2, 3)")
    t.alter("RENAME COLUMN a TO x", "RENAME COLUMN c TO a", "ALTER COLUMN b FIRST")
    t.insert("VALUES (20, 10, 30)")
    t.read("SELECT b, x FROM t", "SELECT a FROM t WHERE a = 3")


def evolved_nested(t: Table) -> None:
    """The same changes in structs, within a struct, a list and a map."""
    point = "STRUCT<a: INT, b: INT, gone: INT>"
    t.create(f"""id INT, nest STRUCT<point: {point}, only: STRUCT<old: INT>>,
                 list ARRAY<{point}>, deep MAP<STRING, ARRAY<{point}>>, counts MAP<STRING, INT>""")
    t.insert("""VALUES
        (1, ((1, 2, 3), named_struct('old', 4)), array((5, 6, 7), NULL),
         map('k', array((8, 9, 10)), 'none', NULL), map('n', 1)),
        (2, (NULL, NULL), array(), map(), map('n', NULL)),
        (3, NULL, NULL, NULL, NULL)""")
    for path in ("nest.point", "list.element", "deep.value.element"):
        t.alter(
            f"RENAME COLUMN {path}.a TO x",
            f"RENAME COLUMN {path}.b TO a",
            f"ALTER COLUMN {path}.a FIRST",
            f"ALTER COLUMN {path}.x TYPE BIGINT",
            f"DROP COLUMN {path}.gone",
            f"ADD COLUMN {path}.gone INT",
        )
    t.alter("ADD COLUMN nest.only.new INT", "ALTER COLUMN counts.value TYPE BIGINT")
    t.insert("""VALUES (4, ((1, 5000000000, 3), (4, 5)), array((5, 6, 7)),
                        map('k', array((8, 9, 10))), map('n', 5000000000))""")
    t.read(
        "SELECT id, t.nest.point.x AS x FROM t WHERE t.nest.point.a = 2",
        "SELECT id FROM t WHERE t.nest.point.gone IS NULL",
    )
    # A struct is there or NULL even if the file has none of the fields that are declared.
    t.record(
        ["id INT", "nest ROW<`only` ROW<`new` INT>>", "list ARRAY<ROW<gone INT>>"],
        {
            "SELECT * FROM t": [
                {"id": 1, "nest": {"only": {"new": None}}, "list": [{"gone": None}, None]},
                {"id": 2, "nest": {"only": None}, "list": []},
                {"id": 3, "nest": None, "list": None},
                {"id": 4, "nest": {"only": {"new": 5}}, "list": [{"gone": 7}]},
            ]
        },
    )


def defaults(t: Table) -> None:
    """Older files take a column's initial default, not its latest. A written NULL stays NULL."""
    t.create("id INT, nest STRUCT<a: INT>, list ARRAY<STRUCT<a: INT>>", 3)
    t.insert("VALUES (1, named_struct('a', 1), array(named_struct('a', 1))), (2, NULL, NULL)")
    t.add_column("tier", "int", 7, required=True)
    t.add_column("nest.b", "string", "nested")
    t.add_column("list.element.b", "long", 5_000_000_000)
    for name, kind, default in [
        ("label", "string", "née"),
        ("flag", "boolean", True),
        ("ratio", "double", 1.5),
        ("price", "decimal(9, 2)", "-12.50"),
        ("day", "date", "2024-02-29"),
        ("seen", "timestamptz", "2024-02-29T01:02:03.456789+00:00"),
        ("wall", "timestamp", "1969-12-31T23:59:59.999999"),
        ("raw", "binary", "00FF"),
    ]:
        t.add_column(name, kind, default)
    with t.delta() as delta:
        delta.insert({"id": 3, "tier": 1, "nest": {"a": 3}})
    later = t.iceberg.expressions.Expressions.lit("later")
    t.java().updateSchema().updateColumnDefault("label", later).commit()
    t.alter("ALTER COLUMN tier TYPE BIGINT")
    t.read(
        "SELECT id FROM t WHERE tier = 7",
        "SELECT id FROM t WHERE tier < 5",
        "SELECT id FROM t WHERE label IS NOT NULL",
        "SELECT tier FROM t",
    )


def imported_from_hive(t: Table) -> None:
    """Files with no field ids, INT96 timestamps, and partition values only in the manifests."""
    directory = Path.cwd() / "hive"
    t.session.sql("""
        SELECT id, named_struct('a', id, 'b', -id) AS nest, array(named_struct('a', id)) AS list,
               TIMESTAMP '2024-02-29 01:02:03.456789' AS seen, CAST(id AS SMALLINT) AS small,
               region, shelf, day
        FROM VALUES (1, 'eu', 1, DATE '2024-01-01'), (2, 'us', -2, DATE '1969-12-31'),
                    (3, NULL, NULL, NULL) AS rows(id, region, shelf, day)
        """).write.partitionBy("region", "shelf", "day").parquet(str(directory))
    t.create(
        """id INT, nest STRUCT<a: INT, b: INT>, list ARRAY<STRUCT<a: INT>>, seen TIMESTAMP,
           small INT, region STRING, shelf INT, day DATE""",
        partitioned_by="region, shelf, day",
    )
    t.call("add_files", f"source_table => '`parquet`.`{directory}`'")
    t.alter(
        "RENAME COLUMN nest.a TO x",
        "RENAME COLUMN list.element.a TO y",
        "RENAME COLUMN small TO little",
        "ALTER COLUMN shelf TYPE BIGINT",
    )
    t.read(
        "SELECT id FROM t WHERE region = 'eu'",
        "SELECT id FROM t WHERE shelf < 0",
        "SELECT id FROM t WHERE region IS NULL",
        "SELECT region FROM t",
    )


def partition_values_of_each_type(t: Table) -> None:
    """Each file leaves out the column that its partition gives."""
    values = {
        "flag": ("BOOLEAN", True),
        "price": ("DECIMAL(9, 2)", "-12.50"),
        "seen": ("TIMESTAMP", "2024-02-29T01:02:03.456789+00:00"),
        "raw": ("BINARY", "00FF"),
    }
    columns = ", ".join(f"{name} {kind}" for name, (kind, _) in values.items())
    t.create(f"id INT, {columns}", partitioned_by=", ".join(values))
    partition = {name: value for name, (_, value) in values.items()}
    with t.delta() as delta:
        for number, name in enumerate(values):
            delta.insert({"id": number} | partition, partition=partition, without=name)
    t.read(ids=range(4))


def _repartition(t: Table, version: int) -> None:
    t.create("id INT, region STRING, seen TIMESTAMP", version)
    changes = [
        "ADD PARTITION FIELD days(seen)",
        "ADD PARTITION FIELD region",
        "DROP PARTITION FIELD days(seen)",
        "ADD PARTITION FIELD bucket(3, id)",
        "DROP PARTITION FIELD region",
    ]
    for step, change in enumerate(changes):
        t.insert(f"""SELECT CAST(id AS INT), CASE id % 3 WHEN 0 THEN 'eu' WHEN 1 THEN 'us' END,
                            timestamp_seconds(id * 40000) FROM range({step * 6}, {step * 6 + 6})""")
        t.alter(change)
    t.insert("VALUES (100, 'eu', NULL)")


def repartitioned_v1(t: Table) -> None:
    """Six specs. Version 1 keeps a dropped field, with the void transform."""
    _repartition(t, 1)
    t.read("SELECT id FROM t WHERE region = 'eu'", "SELECT id FROM t WHERE region IS NULL")


def repartitioned(t: Table) -> None:
    """Six specs, with position deletes in each."""
    _repartition(t, 2)
    t.alter("SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    t.sql("DELETE FROM $t WHERE id % 4 = 0")
    t.read("SELECT id FROM t WHERE region = 'eu'", "SELECT id FROM t WHERE region IS NULL")


def dropped_partition_source(t: Table) -> None:
    """An old spec names a column that the schema no longer has."""
    t.create("id INT, region STRING", partitioned_by="region")
    t.insert("VALUES (1, 'eu'), (2, 'us')")
    t.alter("DROP PARTITION FIELD region", "DROP COLUMN region")
    t.insert("VALUES (3)")
    t.read(ids=[1, 2, 3])


TABLES = [
    evolved_columns,
    swapped_names,
    evolved_nested,
    defaults,
    imported_from_hive,
    partition_values_of_each_type,
    repartitioned_v1,
    repartitioned,
    dropped_partition_source,
]
