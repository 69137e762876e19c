import errno
import os

import pytest

from corpus import UserError
from corpus.files.folder import Folder


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return Folder(tmp_path / "a" if request.param == "disk" else f"{request.getfixturevalue('bucket')}/a")


def write(folder, data, overwrite=True, failure=None):
    with folder.create("below/file", overwrite) as file:
        file.write(data)
        if failure:
            raise failure


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(folder):
    write(folder, b"old")
    with pytest.raises(KeyboardInterrupt):
        write(folder, b"new", failure=KeyboardInterrupt())
    with pytest.raises(UserError, match=r"cannot write .*below/file: No space left"):
        write(folder, b"new", failure=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    assert (folder.names(), folder.names("below"), folder.read("below/file")) == (["below"], ["file"], b"old")


def test_without_overwrite_only_the_same_bytes_may_be_written_again(folder):
    write(folder, b"old", overwrite=False)
    write(folder, b"old", overwrite=False)
    with pytest.raises(FileExistsError):
        write(folder, b"new", overwrite=False)
    assert folder.read("below/file") == b"old"


def test_files_folders_and_absent_names_are_told_apart(folder):
    write(folder, b"old")
    kinds = [folder.kind(name) for name in ("", "below/file", "below/fi", "below/file/deeper")]
    assert kinds == ["directory", "file", None, None]
    assert folder.names("below/file") == folder.names("absent") == []


def test_a_streamed_upload_outlasts_an_outage(bucket, s3_server):
    with Folder(bucket).create("file") as file:
        file.write(b"whole")
        s3_server.failures = 3
    assert (s3_server.failures, Folder(bucket).read("file")) == (0, b"whole")


def test_a_file_where_a_folder_should_be_is_named(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UserError, match="notes is a file"):
        Folder(tmp_path / "notes").write("file", b"")


def test_a_killed_writers_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    folder, left = Folder(tmp_path), tmp_path / f".{'0' * 32}.draft"
    left.write_text("half")
    (tmp_path / ".mine.draft").write_text("mine")
    with folder.create("file") as file:
        file.write(b"whole")
        folder.remove_drafts()
        assert not left.exists()
    assert (folder.names(), folder.read("file")) == ([".mine.draft", "file"], b"whole")
