"""Reaching the store behind a path or URL: its filesystem, the S3 settings, and retries."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from corpus.errors import StoreUnreachable, UserError
from corpus.files.urls import causes_hidden, public, reason

T = TypeVar("T")

PATIENCE = 180.0  # seconds for which a failing store is tried again
FIRST_CONTACT = 10.0  # a store that has never answered is more likely mistyped than down
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
# Answers that another try would not change, in the words of TensorStore, botocore and aiohttp.
REFUSAL = re.compile(r"PERMISSION_DENIED|locate credentials|Parameter validation|\A40[013], message")


def s3_settings() -> tuple[str | None, str | None]:
    """Endpoint and region. Both S3 clients get them from here, and find the keys by themselves."""
    get = os.environ.get
    endpoint = get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL")
    return endpoint, get("AWS_REGION") or get("AWS_DEFAULT_REGION")


def refuse_secrets(url: str) -> None:
    if public(url) != url:
        raise UserError(f"{public(url)}: give credentials in the environment, not in the URL")


def locate(url: str | os.PathLike[str]) -> tuple[fsspec.AbstractFileSystem, str]:
    """The filesystem of a path or URL, and the path within it."""
    url, options = os.fspath(url), dict[str, Any]()
    if "s3://" in url:
        refuse_secrets(url)  # S3 takes none there, and would send them off as the bucket's name
        endpoint, region = s3_settings()
        options["s3"] = {
            "use_listings_cache": False,  # other processes write there too
            "config_kwargs": {"retries": {"max_attempts": 1}},  # `patiently` does the retrying
        }
        # Only what is set, so that None does not override an endpoint in fsspec's own configuration.
        options["s3"] |= {"endpoint_url": endpoint} if endpoint else {}
        options["s3"] |= {"client_kwargs": {"region_name": region}} if region else {}
    with causes_hidden(url):
        try:
            filesystem, path = fsspec.url_to_fs(url, **options)
        except (ValueError, ImportError, OSError) as error:  # an unknown scheme, or its client is missing
            raise UserError(f"cannot open {public(url)}: {reason(error, url)}") from error
    return filesystem, path


def is_local(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def patiently(action: Callable[[], T], url: str, patience: float = PATIENCE) -> T:
    """Do something to `url`. A remote store is tried again, with growing pauses, for `patience` seconds.

    An absent file is a FileNotFoundError, any other failure of a local disk a UserError, and a remote store
    that refuses or keeps failing a StoreUnreachable. None of them holds the URL's secrets.
    """
    remote = "://" in url.removeprefix("file://")
    deadline, pause = time.monotonic() + patience, FIRST_PAUSE
    with causes_hidden(url):
        while True:
            try:
                return action()
            except (UserError, StoreUnreachable, MemoryError):
                raise
            except (FileNotFoundError, NotADirectoryError) as error:
                raise FileNotFoundError(reason(error, url)) from error
            except Exception as error:  # each client library has its own error types
                if not remote and isinstance(error, OSError):
                    raise UserError(f"{error.filename or url}: {error.strerror or error}") from error
                if not remote:
                    raise
                if "support range requests" in str(error):  # fsspec's words
                    fault = "the server sends only whole files: download it first"
                    raise UserError(f"{public(url)}: {fault}") from error
                refused = isinstance(error, PermissionError) or REFUSAL.search(str(error))
                if refused or time.monotonic() + pause > deadline:
                    raise StoreUnreachable(f"cannot reach {public(url)}: {reason(error, url)}") from error
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)


def read_file(url: str | os.PathLike[str], patience: float = FIRST_CONTACT) -> bytes:
    """The bytes of one file that the user named."""
    url = os.fspath(url)
    filesystem, path = locate(url)
    try:
        return patiently(lambda: filesystem.cat_file(path), url, patience)
    except FileNotFoundError:
        raise UserError(f"{public(url)}: no such file") from None
