"""Reads an archive as other programs do.

`download ENDPOINT BUCKET/PREFIX FOLDER` copies every object, staged ones too.
`duckdb FOLDER` and `pyarrow FOLDER` print each order in the Parquet files on one line.
"""

import os
import sys
from pathlib import Path


def download(endpoint: str, prefix: str, folder: str) -> None:
    from pyarrow import fs

    s3 = fs.S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region="us-east-1",
        endpoint_override=endpoint,
    )
    for found in s3.get_file_info(fs.FileSelector(prefix, recursive=True)):
        if found.is_file:
            copy = Path(folder, found.path.removeprefix(prefix + "/"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(s3.open_input_stream(found.path, compression=None).read())


def with_duckdb(folder: str) -> None:
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    query = 'SELECT id, big, price, epoch_us("at"), day FROM read_parquet(?)'
    for row in database.execute(query, [f"{folder}/**/*.parquet"]).fetchall():
        print(*row)


def with_pyarrow(folder: str) -> None:
    from pyarrow import dataset

    table = dataset.dataset(folder, partitioning="hive").to_table()
    micros = table["at"].cast("int64")
    columns = [table["id"], table["big"], table["price"], micros, table["day"]]
    for row in zip(*(column.to_pylist() for column in columns), strict=True):
        print(*row)


if __name__ == "__main__":
    {"download": download, "duckdb": with_duckdb, "pyarrow": with_pyarrow}[sys.argv[1]](*sys.argv[2:])
