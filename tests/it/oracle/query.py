"""Runs a file of SQL in DuckDB, and prints the first column of its last statement, one row a line."""

import sys
from pathlib import Path

import duckdb


def main() -> None:
    # The wheel has all the extensions that the queries need, so nothing is ever downloaded.
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for row in database.execute(Path(sys.argv[1]).read_text()).fetchall():
        print(row[0])


if __name__ == "__main__":
    main()
