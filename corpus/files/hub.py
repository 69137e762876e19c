"""Sources on the Hugging Face Hub, within its rate limits.

The Hub allows a few hundred API calls in five minutes, and a few thousand downloads. So a source is listed
once, at one commit, where its files cannot change, and tasks only download. A large file's download
leads to a CDN, which has no such limit, and later ranges are asked of it directly.
"""

import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

PINNED_FOR = 300  # seconds for which all sources in one repository are read at the same commit

_commits: dict[tuple[str, ...], tuple[str, float]] = {}
_redirects: dict[str, str] = {}


def is_repository(url: str) -> bool:
    return url.startswith("hf://") and not url.startswith("hf://buckets/")


def pinned(fs: Any, path: str) -> str:
    """The same path at its branch's present commit."""
    from huggingface_hub import HfApi

    place = fs.resolve_path(path)
    branch = (fs.endpoint, place.repo_type, place.repo_id, place.revision)
    if branch not in _commits or time.monotonic() > _commits[branch][1]:
        only: Any = ["sha"]
        about = HfApi(fs.endpoint).repo_info(
            place.repo_id, repo_type=place.repo_type, revision=place.revision, expand=only
        )
        _commits[branch] = str(about.sha), time.monotonic() + PINNED_FOR
    kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    return f"{kind}{place.repo_id}@{_commits[branch][0]}/{place.path_in_repo}".rstrip("/")


@dataclass(frozen=True)
class Downloads:
    """Stands in for the filesystem of files at a pinned path. Unlike the Hub's own, it never lists."""

    endpoint: str

    def unstrip_protocol(self, path: str) -> str:
        return f"hf://{path}"

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers

        url = f"{self.endpoint}/{quote(path.replace('@', '/resolve/', 1))}"
        span = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        if cdn := _redirects.get(url):
            answer = get_session().get(cdn, headers=span, timeout=60)
            if answer.status_code == 206:  # or else the link has expired
                return answer.content
        answer = get_session().get(url, headers=span | build_hf_headers(), follow_redirects=True, timeout=60)
        if answer.is_error:  # the client's own message would quote the CDN's signed link
            raise HubError(answer.status_code)
        if not str(answer.url).startswith(f"{self.endpoint}/"):
            _redirects[url] = str(answer.url)
        return answer.content


class HubError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"the Hub answered with status {status}")
        self.status = status
