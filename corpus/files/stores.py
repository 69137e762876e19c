"""Reaching the store behind a path or URL: its filesystem, the S3 settings, and retries."""

import errno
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
RATE_LIMITED = 360.0  # for a store that asks us to slow down; the Hub counts requests over five minutes
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
# botocore's words for faults that another try would not mend.
REFUSAL = re.compile(r"locate credentials|Parameter validation|SSO (Token|session)|[Tt]oken has expired")
# How a network disk fails when the fault is the network's, and not the file's.
DISK_OUTAGE = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH}
UNCACHED = ("s3", "gs", "gcs", "az", "abfs")  # other processes write there too, so a kept listing misleads

_answered: set[str] = set()  # the stores that this process knows to exist


def _store(url: str) -> str:
    return "/".join(public(url).split("/")[:3])


def expect_answer(url: str) -> None:
    """For a worker: the driver has reached this store, so silence is an outage and not a mistyped name."""
    _answered.add(_store(url))


def refuse_secrets(url: str) -> None:
    if public(url) != url:
        raise UserError(f"{public(url)}: give credentials in the environment, not in the URL")


def locate(url: str | os.PathLike[str]) -> tuple[fsspec.AbstractFileSystem, str]:
    """The filesystem of a path or URL, and the path within it."""
    url, options = os.fspath(url), dict[str, Any]()
    if (scheme := url.partition("://")[0]) in UNCACHED:
        options[scheme] = {"use_listings_cache": False}
    if "s3://" in url:
        refuse_secrets(url)  # S3 takes none there, and would send them off as the bucket's name
        options["s3"] = options.get("s3", {}) | _s3_options()
    with causes_hidden(url):
        try:
            filesystem, path = fsspec.url_to_fs(url, **options)
        except (ValueError, ImportError, OSError) as error:  # an unknown scheme, or its client is missing
            raise UserError(f"cannot open {public(url)}: {reason(error, url)}") from error
    return filesystem, path


def _s3_options() -> dict[str, Any]:
    """Only what is set, so that None does not override fsspec's or botocore's own configuration."""
    get = os.environ.get
    options: dict[str, Any] = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}  # `patiently` retries
    if endpoint := get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL"):
        options["endpoint_url"] = endpoint
    if region := get("AWS_REGION") or get("AWS_DEFAULT_REGION"):  # botocore reads only the second
        options["client_kwargs"] = {"region_name": region}
    return options


def is_local(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def patiently(action: Callable[[], T], url: str, patience: float = PATIENCE) -> T:
    """Do something to `url`. A remote store is tried again, with growing pauses, for `patience` seconds.

    FIRST_CONTACT holds only until the store has answered once. An absent file is a FileNotFoundError, and
    any other fault of a local file a UserError. A store that refuses or keeps failing is a StoreUnreachable.
    None of them holds the URL's secrets.
    """
    with causes_hidden(url):
        return _retried(action, url, patience) if "://" in url.removeprefix("file://") else _once(action, url)


def _once(action: Callable[[], T], path: str) -> T:
    try:
        return action()
    except StoreUnreachable:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise FileNotFoundError(reason(error, path)) from error
    except OSError as error:
        kind = StoreUnreachable if error.errno in DISK_OUTAGE else UserError
        raise kind(f"{error.filename or path}: {error.strerror or error}") from error


def _retried(action: Callable[[], T], url: str, patience: float) -> T:
    started, pause = time.monotonic(), FIRST_PAUSE
    if patience == FIRST_CONTACT and _store(url) in _answered:
        patience = PATIENCE
    while True:
        try:
            answer = action()
        except (UserError, StoreUnreachable, MemoryError):
            raise
        except Exception as raised:  # each client library has its own error types
            error = _unmasked(raised)
            status = getattr(error, "status", None) or getattr(
                getattr(error, "response", None), "status_code", 0
            )
            if isinstance(error, FileNotFoundError | NotADirectoryError) or status == 404:
                raise FileNotFoundError(reason(error, url)) from error
            if "support range requests" in str(error):  # fsspec's words
                raise whole_files_only(url) from error
            if status == 429 and patience:
                patience = RATE_LIMITED
            refused = (
                isinstance(error, PermissionError) or status in (400, 401, 403) or REFUSAL.search(str(error))
            )
            if refused or time.monotonic() + pause > started + patience:
                raise StoreUnreachable(f"cannot reach {public(url)}: {reason(error, url)}") from error
        else:
            expect_answer(url)
            return answer
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def _unmasked(error: Exception) -> BaseException:
    """When fsspec asks a web server about a file, it reports every failure as FileNotFoundError."""
    from aiohttp import ClientError

    masked = isinstance(error, FileNotFoundError) and isinstance(error.__cause__, ClientError | TimeoutError)
    return error.__cause__ if masked and error.__cause__ else error


def whole_files_only(url: str) -> StoreUnreachable:
    return StoreUnreachable(f"{public(url)}: the server sends only whole files: download it first")


def read_range(filesystem: Any, path: str, start: int, stop: int) -> bytes:
    """One try, and just these bytes: a client without ranged reads of its own would read ahead."""
    plain = type(filesystem).cat_file is fsspec.AbstractFileSystem.cat_file and not filesystem.async_impl
    return filesystem.cat_file(path, start=start, end=stop, **({"cache_type": "none"} if plain else {}))


def read_file(url: str | os.PathLike[str], patience: float = FIRST_CONTACT) -> bytes:
    """The bytes of one file that the user named."""
    url = os.fspath(url)
    filesystem, path = locate(url)
    try:
        return patiently(lambda: filesystem.cat_file(path), url, patience)
    except FileNotFoundError:
        raise UserError(f"{public(url)}: no such file") from None
