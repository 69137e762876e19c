"""A folder served on loopback as a read-only S3 bucket, with added latency and a count of requests.

    python -m benchmarks.training.slow_store FOLDER PORT MILLISECONDS

Only GET and HEAD, with byte ranges: a full S3 server would use the cores that are being measured.
"""

import asyncio
import sys
from pathlib import Path

from aiohttp import web


def serve(folder: Path, port: int, latency: float) -> None:
    requests = 0

    async def count(_: web.Request) -> web.Response:
        return web.Response(text=str(requests))

    async def get(request: web.Request) -> web.Response:
        nonlocal requests
        requests += 1
        await asyncio.sleep(latency)
        path = folder / request.match_info["key"]
        if ".." in path.parts or not path.is_relative_to(folder) or not path.is_file():
            return web.Response(status=404)
        size = path.stat().st_size
        start, stop, _ = request.http_range.indices(size)
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(stop - start)
        headers = {"ETag": f'"{size}"', "Content-Range": f"bytes {start}-{stop - 1}/{size}"}
        return web.Response(body=body, status=206 if "Range" in request.headers else 200, headers=headers)

    application = web.Application()
    application.add_routes([web.get("/requests", count), web.get("/{bucket}/corpus/{key:.*}", get)])
    web.run_app(application, host="127.0.0.1", port=port, print=None, access_log=None)


if __name__ == "__main__":
    serve(Path(sys.argv[1]).resolve(), int(sys.argv[2]), float(sys.argv[3]) / 1000)
