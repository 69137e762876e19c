"""What a user can say about a source. Whatever is left unsaid is inferred."""

import codecs
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from corpus.readers.time.frequency import canonical

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)
]


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    time_column: str | None = None
    id_columns: Names | None = Field(default=None, validation_alias=AliasChoices("id_columns", "id_column"))
    no_id: bool | None = None  # the same as no id columns
    value_columns: Names | None = Field(
        default=None, validation_alias=AliasChoices("value_columns", "value_column")
    )
    ignore_columns: Names = ()
    target_columns: Names | None = Field(
        default=None, validation_alias=AliasChoices("target_columns", "target")
    )
    past_columns: Names | None = Field(default=None, validation_alias=AliasChoices("past_columns", "past"))
    known_columns: Names | None = Field(default=None, validation_alias=AliasChoices("known_columns", "known"))
    freq: str | None = None
    aggregate: Literal["mean", "sum", "count", "min", "max", "first", "last"] | None = None
    absent: Literal["zero", "gap"] | None = None
    max_gap: int | None = Field(default=None, ge=1)
    sep: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    date_format: str | None = None
    day_first: bool | None = None
    timezone: str | None = None
    missing_values: Names = ()
    encoding: str | None = None
    join_files: bool | None = None
    sheets: Names | None = Field(default=None, validation_alias=AliasChoices("sheets", "sheet"))
    # What a forecast knows beside the file. Users do not set these.
    future_columns: Names | None = None  # of its table of the future
    future_rows: int | None = None  # its horizon

    @property
    def summed(self) -> bool:
        return self.aggregate in ("sum", "count")

    @property
    def has_values(self) -> bool:
        """Whether no column of numbers need be found."""
        return bool(self.value_columns or self.target_columns) or self.aggregate == "count"

    @model_validator(mode="before")
    @classmethod
    def without_ids(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not given.get("no_id"):
            return given
        if given.get("id_columns") or given.get("id_column"):
            raise ValueError("give --no-id or --id-column, not both")
        return given | {"id_columns": ()}

    @field_validator("freq")
    @classmethod
    def current_alias(cls, freq: str | None) -> str | None:
        return None if freq is None else canonical(freq)

    @field_validator("sep")
    @classmethod
    def one_character(cls, sep: str | None) -> str | None:
        sep = "\t" if sep in ("\\t", "tab") else sep
        if sep is not None and len(sep.encode()) != 1:
            raise ValueError("give one character, or `tab`")
        return sep

    @field_validator("timezone")
    @classmethod
    def known_zone(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo(name).key
        except (KeyError, OSError) as error:
            raise ValueError(f"{name!r} is not a time zone; use a name such as Europe/Berlin") from error

    @field_validator("encoding")
    @classmethod
    def known_encoding(cls, name: str | None) -> str | None:
        try:
            return None if name is None else codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(f"{name!r} is not an encoding; use a name such as cp1252 or utf-16") from error


class LeftOut(str):
    """A note about values that were not read. A caller who does not collect notes is warned of it."""


def with_keywords(message: str) -> str:
    """A message for Python callers: each flag that it offers becomes the keyword."""

    def keyword(flag: re.Match[str]) -> str:
        name = flag[2].replace("-", "_")
        known = [each for each in (name, f"{name}s", f"{name}_columns") if each in ReadOptions.model_fields]
        return f"{known[0]}{'=False' if flag[1] else ''}" if known else flag[0]

    for flag, spelled in {"--future": "future_df", "--holidays": "holidays", "--no-id": "no_id=True"}.items():
        message = message.replace(flag, spelled)
    message = re.sub(r"--(absent|aggregate|freq) (zero|gap|sum|count|mean|D|h)\b", r'\1="\2"', message)
    return re.sub(r"--(no-)?([a-z][a-z-]*)", keyword, message)


def listed(names: Sequence[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
