"""The secrets of a URL reach no message, chained error or repr."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from corpus import Corpus, StoreUnreachable, UserError, read_series
from corpus.files.stores import locate, patiently, read_file
from corpus.files.urls import public
from corpus.readers import ReadOptions, plan_source
from kairos import Forecaster
from pipelines.building import build, plan
from pipelines.recipes import read_recipe
from tests.kairos.tiny import tiny_model


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://KEY:12/cret@bucket/a.csv", "s3://bucket/a.csv"),
        ("abfs://container:key@account.dfs.core.windows.net/a", "abfs://account.dfs.core.windows.net/a"),
        ("https://me:p@ss@example.org:8080/a@b.csv", "https://example.org:8080/a@b.csv"),
        ("https://token@example.org/a.csv?X-Amz-Signature=secret&b=1", "https://example.org/a.csv"),
        ("https://example.org?mail=a@b&token=secret", "https://example.org"),
        ("url='http://example.org:80/a.csv?secret', then", "url='http://example.org:80/a.csv', then"),
        ("gs://bucket/part-?.csv?token=secret: no such file", "gs://bucket/part-?.csv: no such file"),
    ],
)
def test_secrets_are_removed(text, shown):
    assert public(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/owner/name@main/part-?.csv",
        "abfs://container@account.dfs.core.windows.net/a.csv",
        "s3://bucket/day-?/year=2020/a.csv",
        "http://example.org:8080/me@home.csv",
        "is s3://bucket/a.csv there? a=1 me@example.org",
    ],
)
def test_nothing_else_is_removed(text):
    assert public(text) == text


@pytest.fixture(scope="module")
def server():
    """Answers /STATUS/... with that error, or with a table: whole for 200, in ranges for 206."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (status := int(self.path.split("/")[1])) >= 400:
                return self.send_error(status)
            table = b"a,b\n" + b"".join(b"%d,%d\n" % (n * n % 7, n * n % 11) for n in range(50))
            asked = self.headers["Range"] if status == 206 else None
            if asked:
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                table = table[first : last + 1]
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(table)))
            self.end_headers()
            return self.wfile.write(table if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        Thread(target=running.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def everything_in(error):
    """Also the context that `from None` only hides."""
    if error is None:
        return ""
    return f"{error} {error!r} {everything_in(error.__cause__)} {everything_in(error.__context__)}"


CALLS = {
    "open": lambda url, out: Corpus.open(url),
    "build into": lambda url, out: build(url, {"synthetic": {"series": 1}}),
    "collection": lambda url, out: build(out, {"datasets": [{"source": url, "collection": True}]}),
    "bad settings": lambda url, out: build(out, {"datasets": [{"without": ["a"], "source": url}]}),
    "recipe": lambda url, out: read_recipe(url),
    "read": lambda url, out: list(read_series(url)),
    "build from": lambda url, out: build(out, {"datasets": [{"source": url}]}),
    "load": lambda url, out: Forecaster.load(url),
    "save": lambda url, out: Forecaster(tiny_model()).save(url),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "url",
    [
        "s3://hushKEY:hush/hush@bucket/a.csv",
        "s3://bucket/a.csv?token=hush",
        "http://{server}/403/a.csv?token=hush",
        "http://{server}/404/a.csv?token=hush",
        "http://me:hush@{server}/401/a.csv",
        "unheard-of://me:hush@bucket/a.csv",
    ],
)
def test_a_python_caller_sees_no_secret(call, url, server, bucket, tmp_path):
    with pytest.raises((ValueError, StoreUnreachable)) as raised:
        CALLS[call](url.format(server=server), tmp_path / "out")
    assert call == "bad settings" or isinstance(raised.value, UserError | StoreUnreachable)
    assert "hush" not in everything_in(raised.value)


def test_a_signed_source_that_works_leaves_its_secret_nowhere(server, tmp_path):
    url, out = f"http://{server}/206/a.csv?token=hush", tmp_path / "corpus"
    assert "hush" not in repr([plan_source(url, ReadOptions()), plan(str(out), {"datasets": [url]})])
    assert build(out, {"datasets": [url]}).manifest.parts[0].series == 2
    assert not any(b"hush" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    with pytest.raises(UserError, match="nope") as raised:
        list(read_series(url, time_column="nope"))
    assert "hush" not in everything_in(raised.value)


def test_a_server_without_ranges_is_not_taken_for_an_outage(server):
    filesystem, path = locate(f"http://{server}/200/a.csv")
    with filesystem.open(path) as file, pytest.raises(StoreUnreachable, match="download it first"):
        patiently(lambda: file.seek(4) and file.read(4), path, patience=0)


def test_an_absent_file_is_the_users_mistake_and_a_failing_store_is_not(server):
    with pytest.raises(UserError, match="no such file"):
        read_file(f"http://{server}/404/a.csv")
    with pytest.raises(StoreUnreachable, match=r"cannot reach http://.*/a\.csv: ClientResponseError 503"):
        read_file(f"http://{server}/503/a.csv?token=hush", patience=0)
