"""What S3 needs beyond s3fs: writes on a condition, and many small reads at a low cost in CPU.

botocore alone decides on the server, the region and the keys, so every request has the same identity.
"""

import asyncio
import errno
import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import yarl
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

Wanted = tuple[str, int, int | None]  # key, start, stop; without a stop, the whole object

SIGNED_FOR = re.compile(r"Credential=[^/]+/\d+/([^/]+)/s3/")  # the region, in an Authorization header
TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=15)  # as s3fs has them


def read_versioned(fs: Any, path: str) -> tuple[bytes, str]:
    """An object and its ETag."""
    return sync(fs.loop, _get_object, fs, *fs.split_path(path)[:2])


async def _get_object(fs: Any, bucket: str, key: str, **span: str) -> tuple[bytes, str]:
    """One request. s3fs's own read first asks for the size, and does not give the ETag."""
    answer = await fs._call_s3("get_object", Bucket=bucket, Key=key, **span)
    try:
        return await answer["Body"].read(), answer["ETag"]
    finally:
        answer["Body"].close()


def replace_version(fs: Any, path: str, data: bytes, etag: str | None) -> None:
    """Write an object only if it still has this ETag or, given none, is still absent."""
    bucket, key, _ = fs.split_path(path)
    condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
    try:
        fs.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
    except OSError as error:
        if error.errno == errno.ENOSYS:  # a server that only imitates S3, and has no conditions
            fs.pipe_file(path, data)
        elif _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
            raise


def _range(start: int, stop: int | None) -> dict[str, str]:
    return {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}


def _code(error: OSError) -> str | None:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


class Route(NamedTuple):
    base: str  # a key's URL is this and the key
    region: str | None  # None where requests go unsigned
    proxy: str | None


class Bucket:
    """Reads objects by repeating what botocore did for the first, at a fraction of its cost for each.

    Whatever does not plainly succeed that way is asked again through s3fs, whose answer or error counts.
    """

    def __init__(self, fs: Any, name: str) -> None:
        self.fs, self.name = fs, name
        self._http = HTTPFileSystem(client_kwargs={"timeout": TIMEOUT, "auto_decompress": False})
        self._route: Route | None = None

    def read(self, wanted: list[Wanted]) -> list[bytes | None]:
        """None for an absent object, and fewer bytes than asked where it is short."""
        return sync(self.fs.loop, self._read, wanted) if wanted else []

    async def _read(self, wanted: list[Wanted]) -> list[bytes | None]:
        client = await self.fs.set_session()
        first = [] if self._route else [await self._learn_route(client, wanted[0])]
        # The client's own keys, wherever they came from; botocore renews those that are about to expire.
        keys = (source := client._get_credentials()) and await source.get_frozen_credentials()
        session = await self._http.set_session()
        reads = [asyncio.ensure_future(self._get(session, keys, *one)) for one in wanted[len(first) :]]
        try:
            return first + await asyncio.gather(*reads)
        finally:
            for read in reads:
                read.cancel()

    async def _learn_route(self, client: Any, wanted: Wanted) -> bytes | None:
        """Read one object, and note the last request that it took: the one after any redirect."""
        key, routes = quote(wanted[0]), []

        def note(request: Any, **_: Any) -> None:
            if request.url.endswith(f"/{key}") and self.name in request.url:
                scope = SIGNED_FOR.search(str(request.headers.get("Authorization")))
                proxies = client.meta.config.proxies or get_environ_proxies(request.url)
                proxy = proxies.get(request.url.partition(":")[0])
                routes.append(Route(request.url.removesuffix(key), scope[1] if scope else None, proxy))

        client.meta.events.register("before-send.s3.GetObject", note)
        try:
            data = await self._through_s3fs(*wanted)
        finally:
            client.meta.events.unregister("before-send.s3.GetObject", note)
        self._route = routes[-1] if routes else None
        return data

    async def _get(self, session: Any, keys: Any, key: str, start: int, stop: int | None) -> bytes | None:
        if route := self._route:
            request = AWSRequest("GET", route.base + quote(key))
            if route.region:
                S3SigV4Auth(keys, "s3", route.region).add_auth(request)
            headers = dict(request.headers) | _range(start, stop)
            url = yarl.URL(request.url, encoded=True)
            try:
                async with session.get(url, headers=headers, proxy=route.proxy, allow_redirects=False) as got:
                    if got.status == (200 if stop is None else 206):
                        return await got.read()
            except (aiohttp.ClientError, TimeoutError):
                pass
        return await self._through_s3fs(key, start, stop)

    async def _through_s3fs(self, key: str, start: int, stop: int | None) -> bytes | None:
        try:
            return (await _get_object(self.fs, self.name, key, **_range(start, stop)))[0]
        except FileNotFoundError:
            return None
        except OSError as error:
            if _code(error) == "InvalidRange":
                return b""
            raise


@lru_cache(maxsize=16)
def bucket(fs: Any, name: str) -> Bucket:
    return Bucket(fs, name)
