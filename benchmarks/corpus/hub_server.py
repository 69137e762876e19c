"""A folder served on loopback as a Hugging Face dataset, and as plain files, with limits, faults and counts.

/api/datasets/owner/data/...                 the Hub's API, which lists
/datasets/owner/data/resolve/COMMIT/FILE     a download, which leads to
/files/FILE                                  the CDN, on another port, and the same for plain HTTP
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock, Thread
from urllib.parse import unquote, urlsplit

SOURCE = "hf://datasets/owner/data"


class Hub:
    def __init__(self, folder: Path, latency: float = 0, api_limit: int = 500, window: float = 300) -> None:
        self.folder, self.latency, self.api_limit, self.window = folder, latency, api_limit, window
        self.commit, self.endpoint, self.cdn = "a" * 40, "", ""
        self.counts: Counter[str] = Counter()  # requests by kind, those refused, and bytes of files
        self.fault: Callable[[], str | None] = lambda: None  # for each request: a status, "drop" or "short"
        self.calls: list[float] = []
        self.lock = Lock()

    def entries(self, below: str, recursive: bool) -> list[dict[str, object]]:
        paths = sorted((self.folder / below).glob("**/*" if recursive else "*"))
        return [
            {
                "type": "file" if path.is_file() else "directory",
                "path": str(path.relative_to(self.folder)),
                "size": path.stat().st_size,
                "oid": hashlib.sha1(f"{path.name} {path.stat().st_mtime_ns}".encode()).hexdigest(),
            }
            for path in paths
        ]

    def api(self, path: str, query: str) -> tuple[int, dict[str, str], bytes]:
        now = time.monotonic()
        self.calls = [at for at in self.calls if at > now - self.window]
        if len(self.calls) >= self.api_limit:
            self.counts["refused"] += 1
            return 429, {"RateLimit": f'"api";r=0;t={self.calls[0] + self.window - now:.0f}'}, b""
        self.calls.append(now)
        if "/tree/" not in path:
            return 200, {}, json.dumps({"id": "owner/data", "sha": self.commit}).encode()
        below = path.partition("/tree/")[2].partition("/")[2]
        if not (self.folder / below).is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return 200, {}, json.dumps(self.entries(below, "recursive=true" in query.lower())).encode()

    def answer(self, method: str, target: str, span: str | None) -> tuple[int, dict[str, str], bytes]:
        path, query = unquote(urlsplit(target).path), urlsplit(target).query
        kind = path.split("/")[1]
        self.counts[{"datasets": "downloads"}.get(kind, kind)] += 1
        if kind == "api":
            return self.api(path, query)
        if kind == "datasets":
            return 302, {"Location": f"{self.cdn}/files/{target.split('/', 6)[6]}"}, b""
        file = self.folder / path.removeprefix("/files/")
        if ".." in file.parts or not file.is_relative_to(self.folder) or not file.is_file():
            return 404, {}, b""
        size = file.stat().st_size
        first, last = map(int, span.removeprefix("bytes=").split("-")) if span else (0, size - 1)
        headers = {"ETag": f'"{file.stat().st_mtime_ns}"', "Content-Range": f"bytes {first}-{last}/{size}"}
        if method == "HEAD":
            return 200, headers | {"Content-Length": str(size)}, b""
        with file.open("rb") as stream:
            stream.seek(first)
            body = stream.read(last + 1 - first)
        self.counts["bytes"] += len(body)
        return 206 if span else 200, headers, body


@contextmanager
def serving(hub: Hub) -> Iterator[Hub]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            time.sleep(hub.latency)
            with hub.lock:
                fault = hub.fault()
                status, headers, body = hub.answer(self.command, self.path, self.headers["Range"])
            if fault and fault.isdecimal():
                status, headers, body = int(fault), {}, b""
            elif fault == "drop" and status != 206:
                return
            if fault == "short" and status == 206 and self.headers["Range"]:
                body = body[: len(body) // 2]  # and nothing in the answer says so
            self.send_response(status)
            for name, value in ({"Content-Length": str(len(body))} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

        do_HEAD = do_GET

        def log_message(self, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as front, Server(("127.0.0.1", 0), Handler) as cdn:
        hub.endpoint, hub.cdn = (f"http://127.0.0.1:{server.server_port}" for server in (front, cdn))
        for server in (front, cdn):
            Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            front.shutdown()
            cdn.shutdown()
