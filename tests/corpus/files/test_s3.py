"""Every read and write reaches the same bucket as the same identity, however that was configured."""

import hashlib
import json
import re
import time
from threading import Barrier

from fsspec.implementations.memory import MemoryFileSystem
from s3fs import S3FileSystem

from corpus.files.folder import Folder

NAME = "a folder/ä+b=%20~.bin"
RANGES = [(NAME, 1, 3), (NAME, 4, 99), (NAME, 50, 60), ("absent", 0, 1)]
FOUND = [b"12", b"456789", b"", b""]


def signer(request):
    """The key and the region that a request was signed with."""
    return re.search(r"Credential=([^/]+)/\d+/([^/]+)/", request["HTTP_AUTHORIZATION"]).groups()


def requests_of_a_stream(bucket, s3_server, answer):
    """Write a file, then read it as training does. The requests of a second, warm read are returned."""
    folder, seen = Folder(f"{bucket}/x"), []
    s3_server.before = lambda request: answer(request) or seen.append(request)
    folder.write(NAME, b"0123456789")
    assert folder.read_ranges(RANGES) == FOUND
    seen.clear()
    assert folder.read_ranges(RANGES[:2]) == FOUND[:2]
    assert not any("botocore" in request["HTTP_USER_AGENT"].lower() for request in seen)
    return seen


def test_a_bucket_in_another_region_than_aws_region_is_found(bucket, s3_server, monkeypatch):
    body = b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
    moved = "400 Bad Request", [("x-amz-bucket-region", "eu-west-1")], body
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    seen = requests_of_a_stream(
        bucket, s3_server, lambda request: signer(request)[1] != "eu-west-1" and moved
    )
    assert list(map(signer, seen)) == [("test-key", "eu-west-1")] * 2


def test_an_sso_profile_with_its_own_endpoint_and_region_is_used_throughout(
    bucket, s3_server, monkeypatch, tmp_path
):
    start = "https://sso.invalid/start"
    (tmp_path / "config").write_text(
        f"[profile work]\nregion = eu-north-1\nendpoint_url = {s3_server.endpoint}\nsso_start_url = {start}\n"
        "sso_region = eu-north-1\nsso_account_id = 123456789012\nsso_role_name = reader\n"
    )
    token = {"accessToken": "logged-in", "expiresAt": "2999-01-01T00:00:00Z"}
    (tmp_path / f"{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(json.dumps(token))
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(tmp_path))
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL", "REGION", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setattr(S3FileSystem, "cachable", False)
    keys = {"accessKeyId": "sso-key", "secretAccessKey": "s", "sessionToken": "sso-token"}
    role = json.dumps({"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}).encode()

    seen = requests_of_a_stream(
        bucket,
        s3_server,
        lambda request: request["PATH_INFO"] == "/federation/credentials" and ("200 OK", [], role),
    )
    assert list(map(signer, seen)) == [("sso-key", "eu-north-1")] * 2
    assert {request["HTTP_X_AMZ_SECURITY_TOKEN"] for request in seen} == {"sso-token"}


def test_a_server_that_takes_only_botocores_own_requests_is_still_read(bucket, s3_server):
    Folder(bucket).write(NAME, b"0123456789")
    refusal = "403 Forbidden", [], b""
    s3_server.before = lambda request: "botocore" not in request["HTTP_USER_AGENT"].lower() and refusal
    assert Folder(bucket).read_ranges(RANGES) == FOUND


def test_other_stores_are_asked_for_their_ranges_together(monkeypatch):
    folder, together, read = (
        Folder("memory://ranges"),
        Barrier(len(RANGES), timeout=30),
        MemoryFileSystem.cat_file,
    )
    folder.write(NAME, b"0123456789")
    monkeypatch.setattr(
        MemoryFileSystem, "cat_file", lambda *given, **span: (together.wait(), read(*given, **span))[1]
    )
    assert folder.read_ranges(RANGES) == FOUND
