"""A build recipe, validated."""

import os
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from corpus.files.urls import public
from corpus.readers import ReadOptions, dataset_name
from corpus.sampling.mixture import MixtureSettings
from corpus.tiers import TierSettings


class SourceSettings(BaseModel):
    """A file, folder, glob or URL, and how to read it. A plain string is a source with no options."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    source: str = Field(min_length=1, pattern=r"^[^\x00]*$", repr=False)  # it may be a signed URL
    name: str | None = Field(None, min_length=1)  # by default, that of the file or folder
    options: ReadOptions = ReadOptions()

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        fields = value if isinstance(value, dict) else {"source": value}
        return fields | {"source": str(fields["source"])} if "source" in fields else fields

    @property
    def title(self) -> str:
        return self.name or dataset_name(self.source)

    @property
    def location(self) -> str:
        """The source as it is recorded: absolute, and without credentials."""
        path = self.source.removeprefix("file://")
        return public(path) if "://" in path else os.path.abspath(os.path.expanduser(path))


class DatasetSettings(SourceSettings):
    licence: str | None = None
    domain: str | None = None
    collection: bool = False  # each subfolder of the source is a dataset, named "<name>/<subfolder>"
    without: tuple[str, ...] = ()  # patterns of subfolders to leave out

    @model_validator(mode="after")
    def _without_needs_collection(self) -> "DatasetSettings":
        if self.without and not self.collection:
            raise ValueError("`without` names subfolders of a collection: set `collection = true`")
        return self


class BuildSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    datasets: tuple[DatasetSettings, ...] = ()
    exclude: tuple[SourceSettings, ...] = ()
    tiers: TierSettings = TierSettings()
    weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}  # dataset: multiplier
    mixture: MixtureSettings = MixtureSettings.model_validate({})
    skip_bad_files: bool = False
    keep_sentinels: bool = False  # store codes such as -9999 as values, not as gaps
