"""A model's folder holds the whole old model or the whole new one, wherever a save stops."""

import errno
import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy

import pytest
import torch

from corpus import UserError
from corpus.files.folder import Folder
from kairos import Forecaster, KairosConfig, KairosModel
from kairos.storage import model_files
from kairos.storage.model_files import MODEL_FORMAT, holds_model, save_model

FILES = ["config.json", "model.safetensors", "notes.txt"]


@pytest.fixture(scope="module")
def models():
    """Two of one shape, so that either's weights would load under the other's config."""
    config = KairosConfig(width=8, heads=1, head_size=8, feed_forward=8, encoder_layers=1, decoder_layers=1)
    old = KairosModel(config)
    new = deepcopy(old)
    with torch.no_grad():
        new.forecast_tokens += 1
    return {"old": old, "new": new, "relabelled": old}


def save(models, name, path):
    save_model(models[name], {"name": name}, str(path), {"notes.txt": name.encode()})


def whole_model(models, path):
    loaded = Forecaster.load(path)
    name = loaded.provenance["name"]
    assert loaded.digest == Forecaster(models[name]).digest
    return name


class Killed(BaseException):
    pass


def save_until(changes, models, name, path):
    """After so many changes, the process makes no other. True if it had more to make."""
    count, change, replace = itertools.count(), Folder._change, os.replace

    def guarded(function):
        def call(*arguments):
            if next(count) >= changes:
                raise Killed
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(Folder, "_change", guarded(change))
        patch.setattr(os, "replace", guarded(replace))
        save(models, name, path)
        return False
    return True


@pytest.mark.parametrize(
    ("store", "before", "after"),
    [("disk", "old", "new"), ("disk", "old", "relabelled"), ("disk", None, "new"), ("s3", "old", "new")],
)
def test_a_kill_at_any_change_leaves_one_whole_model_and_the_next_save_clears_up(
    models, store, before, after, tmp_path, request
):
    root, found = request.getfixturevalue("bucket") if store == "s3" else tmp_path, []
    for changes in itertools.count():
        folder = Folder(path := f"{root}/{changes}")
        if before:
            save(models, before, path)
        if not save_until(changes, models, after, path):
            break
        found.append(whole_model(models, path) if holds_model(folder) else None)
        if found[-1]:
            assert save_until(1, models, "old", path)  # a second kill loses nothing either
            assert whole_model(models, path) == found[-1]
        else:
            with pytest.raises(UserError, match="no model at"):
                Forecaster.load(path)
        save(models, after, path)
        assert (folder.names(), folder.read("notes.txt")) == (FILES, after.encode())
    assert [name for name, _ in itertools.groupby(found)] == [before, after]
    assert json.loads(folder.read("config.json"))["format_version"] == MODEL_FORMAT


@pytest.mark.parametrize("room", range(3))
def test_a_full_disk_leaves_the_old_files_and_nothing_else(models, room, tmp_path, monkeypatch):
    save(models, "old", tmp_path)
    before, written = {path: path.read_bytes() for path in tmp_path.iterdir()}, itertools.count()

    def sync(_):
        if next(written) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(UserError, match="No space left"):
        save(models, "new", tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_new_settings_for_the_same_weights_need_no_room_for_the_weights(models, tmp_path, monkeypatch):
    def refuse(*_):
        raise UserError("No space left")

    save(models, "old", tmp_path)
    monkeypatch.setattr(model_files, "write_tensors", refuse)
    save(models, "relabelled", tmp_path)
    assert (whole_model(models, tmp_path), Folder(tmp_path).names()) == ("relabelled", FILES)


def test_a_model_that_is_replaced_while_it_is_read_is_read_whole(models, tmp_path, monkeypatch):
    save(models, "old", tmp_path)
    read = model_files.read_tensors

    def after_a_save(folder, name):
        monkeypatch.undo()
        save(models, "new", tmp_path)
        return read(folder, name)

    monkeypatch.setattr(model_files, "read_tensors", after_a_save)
    assert whole_model(models, tmp_path) == "new"


def test_saves_at_the_same_time_take_turns(models, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: save(models, name, tmp_path), ["old", "new"] * 6))
    assert whole_model(models, tmp_path) == (tmp_path / "notes.txt").read_text()
    assert Folder(tmp_path).names() == FILES
