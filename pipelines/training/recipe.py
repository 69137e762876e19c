"""A pretraining recipe: the model, the optimiser, the windows and their mix."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from corpus.errors import UserError
from corpus.sampling import default_run
from corpus.sampling.mixture import RunMixture
from kairos.config import KairosConfig
from kairos.training.settings import OPERATIONAL, TrainSettings
from synth.augment import AugmentSettings

Tables = dict[str, dict[str, Any]]

PRETRAINING: Tables = {"stream": {"validate_by_source": True}}
NANO: Tables = {
    "train": {
        "steps": default_run.STEPS,
        "batch_size": default_run.BATCH_SIZE,
        "optimizer": "muon",
        "learning_rate": 3e-3,
        "sharpness_power": 0.5,
        "drope_learning_rate": 1e-4,
        "warmup_share": 0.02,
        "decay_share": 0.7,
        "checkpoint_every": 400,
        "validate_every": 400,
        "log_every": 25,
    },
    "stream": {"shapes": [(192, 48), (384, 48), (768, 96), (1536, 48), (1536, 384), (4224, 96), (4224, 768)]},
}
FINE_TUNING: Tables = {
    "train": {"steps": 300, "batch_size": 64, "learning_rate": 3e-4, "validate_every": 100, "log_every": 25},
    "augment": AugmentSettings.none().model_dump(),
}


class StreamSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # Each step draws one (context, horizon), cut to what the model can take.
    shapes: tuple[tuple[PositiveInt, Annotated[int, Field(ge=2)]], ...] = Field(
        ((128, 128), (256, 128), (512, 128), (1024, 384), (2048, 128), (4096, 768)), min_length=1
    )
    held_out: tuple[str, ...] = ()  # datasets for validation only; without any, every 32nd series
    validate_by_source: bool = False  # on the ends of the series, which are then never trained on
    windows_per_visit: int | None = Field(None, ge=1, le=64)
    covariate_slots: int = Field(12, ge=1, le=256)  # the most members of its group that a window carries
    related_chance: float = Field(0.02, ge=0, le=1)  # that it carries any, in a real group with none known


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: KairosConfig
    train: TrainSettings = TrainSettings()
    stream: StreamSettings = StreamSettings()
    augment: AugmentSettings = AugmentSettings()
    mixture: RunMixture = RunMixture()

    def shapes(self) -> list[tuple[int, int]]:
        return [(min(c, self.model.context), min(h, self.model.reach)) for c, h in self.stream.shapes]

    def drawn_mixture(self) -> RunMixture:
        """A model without covariates has no use for generated groups."""
        return self.mixture if self.model.covariates else self.mixture.model_copy(update={"group_share": 0})

    def identity(self) -> dict[str, Any]:
        """Every setting that the weights depend on, by dotted name."""
        tables = self.model_dump(mode="json", exclude={"train": OPERATIONAL})
        return {f"{table}.{name}": value for table in tables for name, value in tables[table].items()}


def resolve_recipe(*layers: Tables, corpus_mixture: dict[str, Any], init: KairosConfig | None) -> Recipe:
    """Later layers override earlier ones, over the defaults of the corpus and of the preset."""
    asked = merged(*layers)
    changes = asked.pop("model", {})
    preset = changes.pop("preset", None)
    model = KairosConfig.preset(preset or "nano", **changes)
    if init is None:
        defaults = merged(PRETRAINING, NANO if preset in (None, "nano") else {})
    elif model != init and (preset or changes):
        raise UserError("--init sets the model's shape: leave out --model and the recipe's [model] table")
    else:
        # What `kairos finetune` fitted to its weights does not hold for others.
        model, defaults = init.model_copy(update={"band_scale": 1.0, "flip": True}), FINE_TUNING
    return Recipe.model_validate({"model": model, **merged({"mixture": corpus_mixture}, defaults, asked)})


def merged(*layers: Tables) -> Tables:
    tables: Tables = {}
    for layer in layers:
        for name, table in layer.items():
            if not isinstance(table, dict):
                known = ", ".join(f"[{name}]" for name in Recipe.model_fields)
                raise UserError(f"{name} does not belong at the top of a training recipe, which has {known}")
            tables[name] = tables.get(name, {}) | table
    return tables
