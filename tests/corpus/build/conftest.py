import logging
import uuid
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def walks():
    """walks(seed, count, length): random walks that resemble no others."""

    def make(seed, count=6, length=300):
        steps = np.random.default_rng(seed).normal(size=(count, length))
        return list(steps.cumsum(axis=1).astype(np.float32))

    return make


@pytest.fixture
def save(tmp_path):
    """save(name, arrays): a Parquet file with a row per series, named s0, s1 and so on."""

    def write(name, arrays):
        path = tmp_path / "in" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = {"item_id": [f"s{i}" for i in range(len(arrays))], "target": pa.array(list(arrays))}
        columns |= {"start": [datetime(2020, 1, 1)] * len(arrays), "freq": ["h"] * len(arrays)}
        pq.write_table(pa.table(columns), path, row_group_size=2)
        return path

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def small_parts(monkeypatch):
    """Two series of 300 points to a part."""
    monkeypatch.setattr("corpus.build.plan.PIECE_POINTS", 600)


@pytest.fixture
def written():
    """written(folder): each file's identity, which changes whenever the file is written."""
    return lambda folder: {
        str(path.relative_to(folder)): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="package")
def s3_server():
    """moto on loopback, behind a switch that makes the next `failures` requests fail."""
    from threading import Thread

    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, state = DomainDispatcherApplication(create_backend_app), SimpleNamespace(failures=0)

    def application(environ, start_response):
        if state.failures <= 0:
            return moto(environ, start_response)
        state.failures -= 1
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response("502 Bad Gateway", [("Content-Length", "0")])
        return [b""]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    state.endpoint = f"http://127.0.0.1:{server.server_port}"
    yield state
    server.shutdown()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of a new bucket, with the environment pointing at the local server."""
    from corpus.folder import Folder

    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3_server.failures = 0
    name = f"bucket-{uuid.uuid4().hex}"
    Folder(f"s3://{name}").fs.mkdir(name)
    return f"s3://{name}"
