"""Building a corpus: ingest pieces, resolve duplicates, write the catalog, publish the manifest."""
