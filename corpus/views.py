"""A DuckDB connection with the views over a corpus's catalog."""

import duckdb

from corpus.catalog import catalog_name
from corpus.folder import Folder
from corpus.manifest import Manifest


def connect(folder: Folder, manifest: Manifest) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    if not folder.local:
        connection.register_filesystem(folder.fs)
    files = [f"{folder.path}/{catalog_name(part)}" for part in manifest.parts]
    connection.read_parquet(files, hive_partitioning=False).create_view("series")
    return connection
