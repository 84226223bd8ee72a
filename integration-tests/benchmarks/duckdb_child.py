"""DuckDB in a process of its own, in the exchange that peer.py describes."""

import json
import sys

import duckdb


def main(directory: str) -> None:
    while line := sys.stdin.readline():
        request = json.loads(line)
        with duckdb.connect(config={"temp_directory": f"{directory}/spill"}) as database:
            database.execute("SET enable_progress_bar = false")
            for view in request["views"]:
                database.execute(view)
            # A sum of integers is 128 bits wide, which Parquet would get as a double.
            columns = ", ".join(
                f"CAST(#{n} AS {'BIGINT' if str(kind) == 'HUGEINT' else kind}) AS column{n}"
                for n, kind in enumerate(database.sql(request["query"]).types, 1)
            )
            rows = f"SELECT {columns} FROM ({request['query']}) ORDER BY {request['key']}"
            print("{}", flush=True)
            sys.stdin.readline()
            database.execute(f"COPY ({rows}) TO '{request['result']}'")
            print("{}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
