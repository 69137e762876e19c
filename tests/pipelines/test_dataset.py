import pickle
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from corpus import UserError
from pipelines.dataset import WindowDataset
from pipelines.training.pretrain import make_job
from pipelines.training.stream import Stream
from synth.augment import AugmentSettings
from tests.corpus.handmade import build_of, member, walk

RECIPE = {"augment": {"mixup": 0.5}, "stream": {"windows_per_visit": 2}}  # a round has 32 steps


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    series = [member(str(seed), walk(seed, 200 * seed)) for seed in range(1, 12)]
    return build_of(tmp_path_factory.mktemp("dataset"), series)


@pytest.fixture(scope="module")
def trained_on(corpus):
    return values(dataset(corpus, steps=70))


def dataset(corpus, **options):
    return WindowDataset(corpus.path, 100, 20, 6, **{"seed": 3, "recipe": RECIPE} | options)


def values(batches):
    return np.stack([torch.cat([batch["history"], batch["target"]], 1) for batch in batches])


def test_a_round_has_the_batches_of_pretraining_with_the_same_settings(corpus, trained_on):
    same = {"model": {"covariates": False}, "train": {"batch_size": 6, "seed": 3}}
    shape = {"stream": {"shapes": [(100, 20)], "validate_by_source": False}}
    stream = Stream(
        corpus,
        make_job(corpus, "unused", {"augment": AugmentSettings().model_dump()}, RECIPE, same, shape).recipe,
    )
    expected = [step.values.tobytes() for step in stream.round(1, range(6))]
    assert sorted(batch.tobytes() for batch in trained_on[32:64]) == sorted(expected)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize(("workers", "start"), [(0, 37), (2, 0), (3, 29)])
def test_any_number_of_workers_gives_the_same_batches_from_any_step(corpus, trained_on, workers, start):
    loader = DataLoader(dataset(corpus, steps=70, start=start), batch_size=None, num_workers=workers)
    batches = list(loader)
    assert [batch["step"] for batch in batches] == list(range(start, 70))
    assert len(loader) == 70 - start
    np.testing.assert_array_equal(values(batches), trained_on[start:])


def test_ranks_share_each_batch_and_a_dataset_survives_pickling(corpus, trained_on):
    shares = [pickle.loads(pickle.dumps(dataset(corpus, rank=rank, ranks=4))) for rank in range(4)]
    together = np.concatenate([values(islice(share, 40)) for share in shares], axis=1)
    np.testing.assert_array_equal(together, trained_on[:40])


def test_a_condition_selects_and_one_step_can_be_forecast(corpus):
    [batch] = WindowDataset(corpus.path, 900, 1, 32, steps=1, where="length <= 400")
    assert batch["target"].shape == (32, 1)
    assert batch["history"][:, :500].isnan().all()


def test_bad_settings_and_a_rebuilt_corpus_are_refused(corpus, tmp_path):
    with pytest.raises(UserError, match="rank 0 of 7"):
        dataset(corpus, ranks=7)
    made = dataset(build_of(tmp_path / "corpus", [member("a", walk(0))]))
    shutil.rmtree(tmp_path / "corpus")
    shutil.copytree(corpus.path, tmp_path / "corpus")
    with pytest.raises(UserError, match="was rebuilt"):
        next(iter(made))
