import numpy as np
import pytest
import zarr

from corpus import UserError
from corpus.files.folder import Folder
from corpus.store.shards import CHUNK, Store, shard_name, write_part


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ranges_across_chunks_and_shards_equal_slices_and_plain_zarr(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("corpus.store.shards.SHARD", 3 * CHUNK)
    monkeypatch.setattr("corpus.store.shards.CACHED_INDEXES", 1)
    random, folder = np.random.default_rng(0), Folder(tmp_path)
    values = random.normal(size=7 * CHUNK + 5).astype(dtype)
    values[CHUNK - 1 : 6 * CHUNK + 1] = np.nan  # whole chunks and a whole shard of the fill value
    values[2 * CHUNK + 7] = 1
    part = write_part(folder, "label", "data", values, 1)
    assert len(part.shard_bytes) == 3
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "parts" / part.id)[:], values)

    edges = [(0, 0), (5, 5), (0, len(values)), (CHUNK, 3 * CHUNK), (len(values), len(values))]
    ranges = edges + np.sort(random.integers(0, len(values), (100, 2))).tolist()
    store = Store(folder)
    for _ in range(2):
        for (start, stop), found in zip(ranges, store.read([(part, *r) for r in ranges]), strict=True):
            np.testing.assert_array_equal(found, values[start:stop], strict=True)
    with pytest.raises(UserError, match="points, not"):
        store.read([(part, 0, len(values) + 1)])


def test_a_window_costs_one_request_once_its_shard_is_known_and_neighbours_share_it(tmp_path):
    store, values = Store(Folder(tmp_path)), np.random.default_rng(0).random(100 * CHUNK, np.float32)
    part = write_part(store.folder, "label", "data", values, 1)
    starts = (0, 100, 3 * CHUNK + 1, 90 * CHUNK, 50 * CHUNK)
    found = store.read([(part, start, start + CHUNK) for start in starts])
    np.testing.assert_array_equal(found, [values[start : start + CHUNK] for start in starts])
    assert store.requests == 1 + 3


def test_a_flip_of_any_byte_is_caught(tmp_path):
    folder = Folder(tmp_path)
    part = write_part(folder, "label", "data", np.arange(2 * CHUNK, dtype=np.float32) % 7, 1)
    path = tmp_path / shard_name(part.id, 0)
    sound = path.read_bytes()
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        with pytest.raises(UserError, match=f"part {part.id} of data"):
            Store(folder).read([(part, 0, part.points)])
