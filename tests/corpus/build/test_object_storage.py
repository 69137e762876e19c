import numpy as np
import pytest

from corpus import Corpus, StoreUnreachable, UserError
from corpus.files.folder import Folder
from corpus.store.shards import shard_name
from corpus.store.verify import verify
from pipelines.building import build


def test_a_corpus_on_s3_equals_the_local_one_and_is_repaired_there(save, walks, out, bucket, small_parts):
    arrays, url = walks(0, 4), f"{bucket}/some/corpus"
    recipe = {"datasets": [save("a", arrays)]}
    assert build(url, recipe).fingerprint == build(out, recipe).fingerprint
    corpus = Corpus.open(url)
    ids = corpus.sql("SELECT series_id FROM series ORDER BY item_id")[0].to_pylist()
    np.testing.assert_array_equal([corpus.series(one) for one in ids], arrays)
    assert b"test-secret" not in corpus.folder.read("manifest.json")

    part = corpus.manifest.parts[0]
    name = shard_name(part.id, 0)
    sound = corpus.folder.read(name)
    for damaged in (b"", sound[:-9], sound[:99] + bytes([sound[99] ^ 1]) + sound[100:], None):
        corpus.folder.remove(name) if damaged is None else corpus.folder.write(name, damaged)
        with pytest.raises(UserError, match=f"part {part.id} of a .* is damaged"):
            Corpus.open(url).series(ids[0])
    assert [found for found, fault in verify(corpus) if fault] == [part]
    assert not any(fault for _, fault in verify(build(url, recipe)))

    rebuilt = build(url, {"datasets": [save("a", walks(1, 2))]})
    assert rebuilt.folder.names("parts") == list(rebuilt.parts)


def test_writes_and_ranged_reads_outlast_an_outage_but_not_the_patience(bucket, s3_server, monkeypatch):
    monkeypatch.setattr("corpus.files.stores.FIRST_PAUSE", 0.01)
    folder = Folder(f"{bucket}/x")
    s3_server.failures = 3
    folder.write("file", b"0123456789")
    s3_server.failures = 6
    assert folder.read_ranges([("file", 2, 5)]) == [b"234"]
    assert s3_server.failures == 0
    s3_server.failures = 1000
    with pytest.raises(StoreUnreachable, match="cannot reach s3://"):
        Folder(f"{bucket}/x", patience=0).read("file")


def test_a_foreign_prefix_and_a_missing_bucket_are_refused(save, walks, bucket):
    recipe = {"datasets": [save("a", walks(0))]}
    Folder(bucket).write("theirs/photo.png", b"x")
    with pytest.raises(UserError, match="holds other files"):
        build(f"{bucket}/theirs", recipe)
    with pytest.raises(UserError, match="bucket"):
        build(f"{bucket}-absent/corpus", recipe)
