import logging
import os
import uuid
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny tensors gain nothing from threads, and suffer under load


def pytest_addoption(parser):
    parser.addoption("--require-data", action="store_true", help="fail a test on public data that skips")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` has two processes. All that needs Ray takes about as long as the rest."""
    for item in items:
        on_ray = item.get_closest_marker("ray") or "ray_instance" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("ray" if on_ray else "rest"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and "real_data" in item.fixturenames and item.config.getoption("--require-data"):
        report.outcome, report.longrepr = "failed", f"--require-data, but: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def real_data():
    """Public datasets that are kept beside the checkout, not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public datasets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def ray_instance():
    """One private Ray instance for all tests; commands run in-process join it.

    It claims a GPU, as Ray does on a Mac, whether or not torch can use one.
    """
    from pipelines import cluster

    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'
    with cluster.connect():
        del os.environ["RAY_OVERRIDE_RESOURCES"]
        yield


@pytest.fixture(scope="session")
def s3_server():
    """moto on loopback, behind a switch that makes the next `failures` requests fail.

    A test may also set `before`, which sees each request and may answer it with (status, headers, body).
    """
    from threading import Lock, Thread

    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, state = DomainDispatcherApplication(create_backend_app), SimpleNamespace(failures=0, before=None)
    writing = Lock()  # S3 compares and writes in one step, and moto in two

    def application(environ, start_response):
        if state.failures > 0:
            state.failures -= 1
            answer = "502 Bad Gateway", [], b""
        elif not (answer := state.before and state.before(environ)):
            with writing if environ["REQUEST_METHOD"] == "PUT" else nullcontext():
                return moto(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response(answer[0], [*answer[1], ("Content-Length", str(len(answer[2])))])
        return [answer[2]]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    state.endpoint, state.application = f"http://127.0.0.1:{server.server_port}", application
    yield state
    server.shutdown()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of a new bucket, with the environment pointing at the local server."""
    from corpus.files.folder import Folder

    for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3_server.failures, s3_server.before = 0, None
    name = f"bucket-{uuid.uuid4().hex}"
    Folder(f"s3://{name}").fs.mkdir(name)
    return f"s3://{name}"
