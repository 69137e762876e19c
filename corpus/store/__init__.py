"""A corpus as it is stored: the manifest, the catalog and the shards of values."""
