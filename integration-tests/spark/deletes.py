"""Rows deleted by rewriting files, by position and by deletion vectors."""

from spark.table import MERGE_ON_READ, SMALL_ROW_GROUPS, Table

COLUMNS = "id BIGINT, shelf INT, label STRING"
# Row groups before the wanted ones can be skipped, which must not shift the positions.
QUERIES = ("SELECT id FROM t WHERE id >= 2400", "SELECT COUNT(*) AS n FROM t")


def _numbers(first: int, end: int) -> str:
    return f"SELECT id, CAST(id % 3 AS INT), md5(CAST(id AS STRING)) FROM range({first}, {end})"


def _churn(t: Table) -> None:
    t.insert(_numbers(0, 3000))
    t.sql(
        "DELETE FROM $t WHERE id % 7 = 0 OR id BETWEEN 1000 AND 1999 OR id = 2999",
        "UPDATE $t SET label = 'updated' WHERE id % 11 = 0",
        """MERGE INTO $t t USING (SELECT id FROM range(2900, 3100)) s ON t.id = s.id
           WHEN MATCHED AND s.id % 2 = 0 THEN DELETE
           WHEN MATCHED THEN UPDATE SET label = 'merged'
           WHEN NOT MATCHED THEN INSERT (id, shelf, label) VALUES (s.id, 1, 'new')""",
    )


def copy_on_write(t: Table) -> None:
    """Version 1, whose manifests still list the files that were replaced."""
    t.create(COLUMNS, 1, "shelf")
    _churn(t)
    t.sql("DELETE FROM $t WHERE shelf = 2")
    t.read(*QUERIES)


def position_deletes(t: Table) -> None:
    """A delete file for each data file, before and after they are compacted."""
    t.create(COLUMNS, 2, "shelf", MERGE_ON_READ | SMALL_ROW_GROUPS)
    _churn(t)
    t.alter("CREATE TAG churned")
    t.call("rewrite_data_files", "where => 'shelf = 0', options => map('rewrite-all', 'true')")
    t.read(*QUERIES)
    t.read(*QUERIES, tag="churned")
    t.export()


def shared_position_deletes(t: Table) -> None:
    """Delete files that each name several data files, one of which loses every row."""
    shared = {"write.delete.granularity": "partition"}
    t.create(COLUMNS, 2, properties=MERGE_ON_READ | SMALL_ROW_GROUPS | shared)
    t.insert(_numbers(5000, 5010))
    t.insert(_numbers(6000, 6100))
    _churn(t)
    t.sql("DELETE FROM $t WHERE id % 1000 < 10")
    t.read(*QUERIES)


def deletion_vectors(t: Table) -> None:
    """Version 3, with several vectors in one Puffin file, which replace earlier ones."""
    t.create(COLUMNS, 3, "shelf", MERGE_ON_READ | SMALL_ROW_GROUPS)
    _churn(t)
    assert t.scalar("SELECT MAX(content_offset) FROM $t.delete_files") > 4
    t.read(*QUERIES)
    t.export()


def upgraded_twice(t: Table) -> None:
    """Files from versions 1, 2 and 3. A vector takes over one file's position deletes."""
    t.create(COLUMNS, 1, properties={"write.delete.granularity": "partition"})
    t.insert(_numbers(0, 100))
    t.alter("SET TBLPROPERTIES ('format-version' = '2', 'write.delete.mode' = 'merge-on-read')")
    t.insert(_numbers(100, 200))
    t.sql("DELETE FROM $t WHERE id % 5 = 0")
    t.alter("SET TBLPROPERTIES ('format-version' = '3')")
    t.insert(_numbers(200, 300))
    t.sql("DELETE FROM $t WHERE id % 3 = 0 AND id >= 100")
    assert t.scalar("SELECT COUNT(DISTINCT file_format) FROM $t.delete_files") == 2
    t.read()


def _huge(t: Table, version: int) -> None:
    t.create(
        COLUMNS, version, "", MERGE_ON_READ | {"write.parquet.row-group-size-bytes": "1000000"}
    )
    t.insert(_numbers(0, 1_500_000))
    assert t.scalar("SELECT COUNT(*) FROM $t.data_files") == 1
    # Sparse, dense and unbroken stretches: Roaring's array, bitmap and run containers.
    t.sql("""DELETE FROM $t WHERE id % 1009 = 0 OR id BETWEEN 700000 AND 850000
             OR (id BETWEEN 200000 AND 400000 AND id % 3 = 1)""")
    t.read(
        """SELECT MOD(id, 97) AS bucket, COUNT(*) AS n, SUM(id) AS total, MAX(label) AS label
           FROM t GROUP BY MOD(id, 97)""",
        "SELECT id, label FROM t WHERE id BETWEEN 849000 AND 852000",
        whole=False,
    )


def huge_file_with_position_deletes(t: Table) -> None:
    """One file of many row groups, which workers share."""
    _huge(t, 2)


def huge_file_with_a_deletion_vector(t: Table) -> None:
    """The same in version 3."""
    _huge(t, 3)


TABLES = [
    copy_on_write,
    position_deletes,
    shared_position_deletes,
    deletion_vectors,
    upgraded_twice,
    huge_file_with_position_deletes,
    huge_file_with_a_deletion_vector,
]
