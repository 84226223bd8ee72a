"""Iceberg tables that Spark writes and then reads, as the oracle for Thawline's reader.

Each function of the modules below writes the table of its name. Only `python -m spark` needs
PySpark; `harness.spark` runs it.
"""

from spark import deletes, equality, evolution, layouts, special

# Those that must be read exactly as Spark reads them.
READABLE = [*deletes.TABLES, *equality.TABLES, *evolution.TABLES, *layouts.TABLES]
ALL = [*READABLE, *special.TABLES]
