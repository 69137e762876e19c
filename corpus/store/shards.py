"""The values: one sharded Zarr v3 array per part, its series end to end.

TensorStore encodes the shards. Reading decodes them here, because a training window needs one
byte range and one or two chunks, and a general Zarr reader spends most of its time on other things.
"""

import json
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
import tensorstore as ts
from numcodecs import blosc

from corpus.errors import UserError
from corpus.files.folder import ByteRange, Folder
from corpus.store.manifest import StoredPart, checksum

CHUNK = 4096  # points compressed together
SHARD = 2048 * CHUNK  # points in a file
CACHED_INDEXES = 8192  # at most 16 KiB each
BRIDGED_BYTES = 256 * 2**10  # a gap that is cheaper to fetch than another request: 3 ms at 100 MB/s

Range = tuple[StoredPart, int, int]  # part, start, stop


def shard_name(part_id: str, shard: int) -> str:
    return f"parts/{part_id}/c/{shard}"


def shard_points(points: int) -> int:
    return min(SHARD, max(1, -(-points // CHUNK)) * CHUNK)


def array_metadata(dtype: str, points: int) -> dict[str, Any]:
    """A part's zarr.json."""
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    compression = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "blocksize": 0}
    compression["typesize"] = np.dtype(dtype).itemsize
    sharding = {
        "chunk_shape": [CHUNK],
        "codecs": [little_endian, {"name": "blosc", "configuration": compression}, {"name": "crc32c"}],
        "index_codecs": [little_endian, {"name": "crc32c"}],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [points],
        "data_type": dtype,
        "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [shard_points(points)]}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }


def write_part(folder: Folder, label: str, dataset: str, values: np.ndarray, series: int) -> StoredPart:
    """Store a part's values under a hash of its label and bytes, so that no other part is overwritten."""
    dtype, step = values.dtype.name, shard_points(len(values))
    metadata = array_metadata(dtype, step)
    shards = [_encode_shard(values[start : start + step], metadata) for start in range(0, len(values), step)]
    checksums = [checksum(shard) for shard in shards]
    part_id = checksum(json.dumps([dataset, label, dtype, len(values), series, checksums]).encode())
    for number, shard in enumerate(shards):
        folder.ensure(shard_name(part_id, number), shard)
    folder.ensure(f"parts/{part_id}/zarr.json", _metadata_file(dtype, len(values)))
    return StoredPart.model_validate(
        {"id": part_id, "dataset": dataset, "dtype": dtype, "points": len(values), "series": series}
        | {"shard_bytes": [len(shard) for shard in shards], "shard_checksums": checksums}
    )


def _metadata_file(dtype: str, points: int) -> bytes:
    return json.dumps(array_metadata(dtype, points)).encode()


def _encode_shard(values: np.ndarray, metadata: dict[str, Any]) -> bytes:
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "memory"},
        "metadata": metadata,
        "store_data_equal_to_fill_value": True,  # so that an absent chunk always means damage
        "context": {"data_copy_concurrency": {"limit": 1}},  # a task has one CPU
    }
    array = ts.open(spec, create=True).result()
    array[: len(values)].write(values, can_reference_source_data_indefinitely=True).result()
    assert array.kvstore is not None
    return array.kvstore.read("c/0").result().value


def store_damage(folder: Folder, part: StoredPart) -> str | None:
    """What is wrong with the part's Zarr array, if anything. Reads every byte of it."""
    metadata = _metadata_file(part.dtype, part.points)
    expected = {f"parts/{part.id}/zarr.json": (len(metadata), checksum(metadata))}
    for shard, size_and_checksum in enumerate(zip(part.shard_bytes, part.shard_checksums, strict=True)):
        expected[shard_name(part.id, shard)] = size_and_checksum
    for name, (size, wanted) in expected.items():
        data = folder.read(name)
        if data is None:
            return f"{name} is missing"
        if len(data) != size:
            return f"{name} has {len(data):,} bytes, not {size:,}"
        if checksum(data) != wanted:
            return f"{name} fails its checksum"
    return None


def damaged(folder: Folder, part: StoredPart, fault: str) -> UserError:
    return UserError(f"{part.label} in {folder.path} is damaged: {fault}; rerun the build to repair it")


class Store:
    """Reads ranges of parts. A range costs one request, and one more when its shard is first seen.

    A range that follows closely on the one before it shares its request.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.requests = 0
        self._indexes: OrderedDict[str, np.ndarray] = OrderedDict()  # shard: [chunk, (start, stop)] in bytes

    def read(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        """The values of each (part, start, stop), in the part's dtype, all fetched concurrently."""
        spans = []  # range number, part, shard, its name, first chunk, last chunk + 1
        for number, (part, start, stop) in enumerate(ranges):
            if not 0 <= start <= stop <= part.points:
                raise UserError(f"{part.label} has {part.points} points, not {start} to {stop}")
            for shard in range(start // SHARD, -(-stop // SHARD) if stop > start else 0):
                low, high = max(start - shard * SHARD, 0), min(stop - shard * SHARD, SHARD)
                spans.append(
                    (number, part, shard, shard_name(part.id, shard), low // CHUNK, -(-high // CHUNK))
                )
        indexes = self._indexes_of({name: (part, shard) for _, part, shard, name, _, _ in spans})
        places = [indexes[name][first:last].tolist() for _, _, _, name, first, last in spans]
        wanted = [(span[3], min(at)[0], max(at)[1]) for span, at in zip(spans, places, strict=True)]

        chunks: list[list[bytes]] = [[] for _ in ranges]
        for span, at, (name, base, _), data in zip(spans, places, wanted, self._fetch(wanted), strict=True):
            for start, stop in at:
                chunk = self._checked(data[start - base : stop - base], stop - start, span[1], name)
                chunks[span[0]].append(blosc.decompress(chunk))
        return [
            np.frombuffer(bytearray().join(found), part.dtype)[start % CHUNK :][: stop - start]
            for (part, start, stop), found in zip(ranges, chunks, strict=True)
        ]

    def _indexes_of(self, shards: dict[str, tuple[StoredPart, int]]) -> dict[str, np.ndarray]:
        wanted = []
        for name, (part, shard) in shards.items():
            if name not in self._indexes:
                size = 16 * (shard_points(part.points) // CHUNK) + 4  # offset and length per chunk; CRC
                wanted.append((name, part.shard_bytes[shard] - size, part.shard_bytes[shard]))
        for (name, start, stop), data in zip(wanted, self._fetch(wanted), strict=True):
            index = np.frombuffer(self._checked(data, stop - start, shards[name][0], name), "<u8")
            self._indexes[name] = index.reshape(-1, 2).cumsum(axis=1).astype(np.uint32)
        for name in shards:
            self._indexes.move_to_end(name)
        found = {name: self._indexes[name] for name in shards}
        while len(self._indexes) > CACHED_INDEXES:
            self._indexes.popitem(last=False)
        return found

    def _fetch(self, wanted: list[ByteRange]) -> list[bytes]:
        requests: list[ByteRange] = []
        served_by = []
        for name, start, stop in wanted:
            last_name, last_start, last_stop = requests[-1] if requests else ("", 0, 0)
            if name == last_name and last_start <= start <= last_stop + BRIDGED_BYTES:
                requests[-1] = name, last_start, max(last_stop, stop)
            else:
                requests.append((name, start, stop))
            served_by.append(len(requests) - 1)
        self.requests += len(requests)
        found = self.folder.read_ranges(requests)
        return [
            found[number][start - requests[number][1] : stop - requests[number][1]]
            for number, (_, start, stop) in zip(served_by, wanted, strict=True)
        ]

    def _checked(self, data: bytes, size: int, part: StoredPart, name: str) -> bytes:
        """The data without its trailing CRC-32C, which must match."""
        if len(data) != size:
            raise damaged(self.folder, part, f"{name} is missing or cut short")
        body = data[:-4]
        if google_crc32c.value(body) != int.from_bytes(data[-4:], "little"):
            raise damaged(self.folder, part, f"{name} fails its checksum")
        return body
