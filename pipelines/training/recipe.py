"""A pretraining recipe: the model, the optimiser, the windows and their mix."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from corpus.errors import UserError
from corpus.sampling import default_run
from corpus.sampling.mixture import RunMixture
from kairos.config import KairosConfig
from kairos.training.settings import OPERATIONAL, TrainSettings
from pipelines.training import family
from synth.augment import AugmentSettings

Tables = dict[str, dict[str, Any]]

PRETRAINING: Tables = {"stream": {"validate_by_source": True}}
# For every size of the family. The steps, the batch and the rate are nano's.
NANO: Tables = {
    "train": {
        "steps": default_run.STEPS,
        "batch_size": default_run.BATCH_SIZE,
        "optimizer": "muon",
        "newton_schulz_steps": 3,
        "learning_rate": 4e-3,
        "origins": 8,
        "weight_decay": 0.05,
        "sharpness_power": 0.75,
        "drope_learning_rate": 1e-4,
        "warmup_share": 0.03,
        "decay_share": 0.5,
        "checkpoint_every": 400,
        "validate_every": 400,
        "log_every": 25,
    },
    "stream": {
        "shapes": [
            *((256, 48), (640, 48), (1536, 96), (2304, 384), (4096, 48)),
            *((18_432, 96), (18_432, 384), (18_432, 768)),
        ]
    },
    # The generated families vary enough by themselves.
    "augment": {
        "downsample": 0.2,
        "time_reversal": 0,
        "amplitude_modulation": 0.05,
        "censoring": 0.02,
        "spikes": 0.01,
        "mixup": 0.03,
    },
}
MAY_GROW = {"context", "span"}  # with --init: no weight's shape depends on these


class Budget(BaseModel):
    """What the rest is derived from. Any setting that is given stays as given."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hours: float | None = Field(None, gt=0, le=100_000)
    parameters: int | None = None

    @field_validator("parameters", mode="before")
    @classmethod
    def _counted(cls, value: Any) -> Any:
        if value is None:
            return None
        parts = re.fullmatch(r"(\d*\.?\d+(?:E\+?\d)?) ?([KMB]?)", str(value).strip().upper().replace("_", ""))
        count = float(parts[1]) * 1000 ** ("", "K", "M", "B").index(parts[2]) if parts else 0
        if not family.SMALLEST <= count <= family.LARGEST:
            raise ValueError(f"give a size from 0.5M to 300M, such as 25M, not {value!r}")
        return round(count)


class StreamSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # Each step draws one (context, horizon), cut to what the model can take.
    shapes: tuple[tuple[PositiveInt, Annotated[int, Field(ge=2)]], ...] = Field(
        ((128, 128), (256, 128), (512, 128), (1024, 384), (2048, 128), (4096, 768)), min_length=1
    )
    real_from_step: int = Field(0, ge=0)  # rounds of steps that start before it draw generated series alone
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
    budget: Budget = Budget()

    def shapes(self) -> list[tuple[int, int]]:
        return [(min(c, self.model.lookback), min(h, self.model.reach)) for c, h in self.stream.shapes]

    def drawn_mixture(self) -> RunMixture:
        """A model without covariates has no use for generated groups."""
        return self.mixture if self.model.covariates else self.mixture.model_copy(update={"group_share": 0})

    def identity(self) -> dict[str, Any]:
        """Every setting that the weights depend on, by dotted name."""
        tables = self.model_dump(mode="json", exclude={"train": OPERATIONAL})
        return {f"{table}.{name}": value for table in tables for name, value in tables[table].items()}

    def changed(self, *layers: Tables) -> "Recipe":
        tables = merged(self.model_dump(), *layers)
        tables["model"].pop("preset", None)
        return Recipe.model_validate(tables)

    def for_windows(self, windows: float, asked: Tables, fewest: int = 1) -> "Recipe":
        """With the batch, the steps and the rate that suit the family, unless they were `asked` for."""
        given = asked.get("train", {})
        batch = (
            self.train.batch_size
            if "batch_size" in given
            else max(family.batch_for(windows), min(fewest, 2**16))
        )
        steps = self.train.steps if "steps" in given else max(round(windows / batch), 1)
        rate = family.learning_rate_for(self.model.width, steps)
        return self.changed({"train": {"steps": steps, "batch_size": batch, "learning_rate": rate}}, asked)


def resolve_recipe(
    *layers: Tables,
    corpus_mixture: dict[str, Any],
    init: KairosConfig | None,
    init_recipe: Tables | None = None,
    same_corpus: bool = False,
) -> Recipe:
    """Later layers override earlier ones, over the defaults of the corpus and of the preset.

    With `init`, the defaults are those that it was trained with. `hours` are spent later, by dial.py.
    """
    asked = merged(*layers)
    changes = asked.pop("model", {})
    preset, budget = changes.pop("preset", None), Budget.model_validate(asked.get("budget", {}))
    if budget.hours and "steps" in asked.get("train", {}):
        raise UserError("--hours decides the steps: leave out --steps, and the recipe's `steps`")
    if budget.parameters and (init or preset not in (None, "nano")):
        raise UserError(
            f"--parameters sizes a new model of our family: leave out {'--init' if init else '--model'}"
        )
    if init is None:
        sized = family.network(budget.parameters) if budget.parameters else {}
        model = KairosConfig.preset(preset or "nano", **sized | changes)
        defaults = merged(PRETRAINING, NANO if preset in (None, "nano") else {})
    else:
        model = _continued(init, preset, changes)
        defaults = _own_recipe(init, init_recipe, model, same_corpus)
    recipe = Recipe.model_validate({"model": model, **merged({"mixture": corpus_mixture}, defaults, asked)})
    return recipe.for_windows(family.windows_for(budget.parameters), asked) if budget.parameters else recipe


def _continued(init: KairosConfig, preset: str | None, changes: dict[str, Any]) -> KairosConfig:
    # What `kairos finetune` fitted to its weights does not hold for others.
    own = init.model_dump() | {"band_scale": 1.0, "flip": True}
    model = KairosConfig.preset(preset, **changes) if preset else KairosConfig(**own | changes)
    if fixed := [name for name, value in model if value != own[name] and name not in MAY_GROW]:
        raise UserError(
            f"--init sets the model's shape, and its {fixed[0]} is {own[fixed[0]]}: leave out --model. "
            "Of the recipe's [model] table, only `context` and `span` may differ"
        )
    return model


def _own_recipe(init: KairosConfig, recipe: Tables | None, model: KairosConfig, same_corpus: bool) -> Tables:
    """Without what belonged to its machine or to another corpus. The longest windows grow with it."""
    tables = merged(recipe or NANO)
    dropped = {"model", "budget", "precision", "compile", "micro_batch_size", "real_from_step"}
    dropped |= set() if same_corpus else {"mixture", "held_out"}
    tables = {
        table: {name: value for name, value in settings.items() if name not in dropped}
        for table, settings in tables.items()
        if table not in dropped
    }
    if same_corpus:  # or it would draw the same batches again
        tables["train"]["seed"] = (tables["train"]["seed"] + 1) % 2**32
    shapes = tables["stream"]["shapes"]
    if model.lookback > init.lookback:
        longest = min(max(context for context, _ in shapes), init.lookback)
        tables["stream"]["shapes"] = [(model.lookback if c >= longest else c, h) for c, h in shapes]
    return tables


def merged(*layers: Tables) -> Tables:
    tables: Tables = {}
    for layer in layers:
        for name, table in layer.items():
            if not isinstance(table, dict):
                known = ", ".join(f"[{name}]" for name in Recipe.model_fields)
                raise UserError(f"{name} does not belong at the top of a training recipe, which has {known}")
            tables[name] = tables.get(name, {}) | table
    return tables
