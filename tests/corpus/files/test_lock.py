"""One writer for each output: leases on S3, and the claim that every write checks."""

import pickle
import shutil
from contextlib import ExitStack, suppress

import pytest

from corpus import UserError
from corpus.files.folder import Folder
from corpus.files.lock import exclusive


@pytest.fixture
def folder(bucket, monkeypatch):
    monkeypatch.setattr("corpus.files.lock.HEARTBEAT", 0.3)
    return Folder(f"{bucket}/x")


def test_a_live_lease_keeps_others_out_and_is_released(folder):
    with exclusive(folder, "lock"), pytest.raises(UserError, match="another run"), exclusive(folder, "lock"):
        pass
    assert folder.read("lock") == b""


@pytest.mark.parametrize("before", [None, b"", b"left by a killed run"])
def test_of_runs_that_all_find_the_lease_free_exactly_one_gets_it(folder, before, monkeypatch):
    if before is not None:
        folder.write("lock", before)
    # The worst order: every run has seen it free, and then each takes it and checks before the next.
    seen, replace, writes = folder.read_versioned("lock"), Folder.replace_version, []
    with ExitStack() as stack, monkeypatch.context() as patch:
        patch.setattr("corpus.files.lock.STALE_AFTER", 0)
        patch.setattr("corpus.files.lock.HEARTBEAT", 60)
        patch.setattr(Folder, "read_versioned", lambda *_: seen)
        patch.setattr(Folder, "replace_version", lambda *given: writes.append(replace(*given)))
        holders = []
        for _ in range(3):
            with suppress(UserError):
                holders.append(stack.enter_context(exclusive(folder, "lock")))
        assert (len(writes), len(holders)) == (3, 1)
        holders[0].check()


def test_a_stale_lease_is_taken_over(folder):
    folder.write("lock", b"left by a killed run")
    with exclusive(folder, "lock"):
        folder.write("file", b"new")
    assert folder.read("file") == b"new"


def test_a_writer_that_lost_its_lease_changes_nothing_nor_do_its_tasks(folder):
    with exclusive(folder, "lock"):
        folder.write("checkpoints/1", b"kept")
        in_a_task = pickle.dumps(folder)
        folder.fs.pipe_file(f"{folder.root}/lock", b"a rival")
        with pytest.raises(UserError, match="took over"):
            Folder(f"{folder.path}/checkpoints").write("1", b"lost")
        with pytest.raises(UserError, match="took over"):
            folder.remove("checkpoints")
    with pytest.raises(UserError, match="took over"):
        pickle.loads(in_a_task).write("checkpoints/1", b"lost")
    assert (folder.read("checkpoints/1"), folder.read("lock")) == (b"kept", b"a rival")


def test_a_write_that_waits_out_an_outage_checks_the_lease_again(folder, s3_server):
    def cut_off(request):
        if request["PATH_INFO"].endswith("/file"):
            s3_server.before = None
            folder.fs.pipe_file(f"{folder.root}/lock", b"a rival")
            return "502 Bad Gateway", [], b""
        return None

    with exclusive(folder, "lock"):
        s3_server.before = cut_off
        with pytest.raises(UserError, match="took over"):
            folder.write("file", b"late")
    assert folder.read("file") is None


def test_a_server_without_conditional_writes_can_still_be_written_to(folder, s3_server):
    refusal = "501 Not Implemented", [], b"<Error><Code>NotImplemented</Code><Message>no</Message></Error>"
    s3_server.before = lambda request: {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"} & set(request) and refusal
    with exclusive(folder, "lock"):
        folder.write("file", b"new")
    assert folder.read("lock") == b""


def test_a_task_on_a_node_with_a_disk_of_its_own_writes_nothing(tmp_path):
    with exclusive(folder := Folder(tmp_path / "out"), "lock"):
        in_a_task = pickle.dumps(folder)
        pickle.loads(in_a_task).write("shared", b"")
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(UserError, match="does not share"):
        pickle.loads(in_a_task).write("parts/0", b"")
    assert not (tmp_path / "out").exists()
