"""All that a worker needs to know of its run."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from corpus.sampling.selection import Selection
from kairos.model.network import KairosModel
from pipelines.evaluation.scoring import Window
from pipelines.training.recipe import Recipe, Tables


@dataclass(frozen=True)
class TrainingJob:
    corpus: str
    fingerprint: str
    run: str
    recipe: Recipe
    provenance: dict[str, Any]
    initial_weights: dict[str, torch.Tensor] | None = None
    asked: Tables = field(default_factory=dict)  # the part of the recipe that the user gave
    selection: Selection | None = None  # of the recipe's mixture, made once for all workers
    init: str | None = None  # as the user named it
    evaluation: list[Window] = field(
        default_factory=list
    )  # of the user's series, to score at each validation
    ends: float | None = None  # by `time.time()`, for a budget in hours

    def with_recipe(self, recipe: Recipe) -> "TrainingJob":
        return replace(
            self, recipe=recipe, provenance=self.provenance | {"recipe": recipe.model_dump(mode="json")}
        )


def initial_model(job: TrainingJob) -> KairosModel:
    with torch.random.fork_rng([]):
        torch.manual_seed(job.recipe.train.seed)
        model = KairosModel(job.recipe.model)
    if job.initial_weights:
        model.load_state_dict(job.initial_weights)
    return model
