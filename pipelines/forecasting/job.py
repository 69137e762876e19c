"""The two steps of `kairos forecast`, wherever they run: a piece into batches, and a batch into rows.

Rounding in float32 depends on what a batch holds, so the batches depend on the input and the options alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError
from corpus.readers.formats.blocks import bundles
from corpus.readers.future import Future
from corpus.series import Series
from kairos.forecasting.groups import Case, case_batches, forecast_cases, groups_of
from kairos.forecasting.notes import Notes
from kairos.forecasting.outputs import Outputs
from pipelines.evaluation.scoring import BATCH_POINTS
from pipelines.forecasting.files import encoded_rows
from pipelines.forecasting.inputs import Skipped, Source
from pipelines.forecasting.models import Model, baseline_season
from pipelines.forecasting.tally import FIRST, Tally

BATCH_SERIES = (
    512  # fills the forecaster's own batches, and the last one keeps the other cores waiting little
)

Group = list[Series]


class Batch(NamedTuple):
    piece: int
    items: list[Group | Case]  # cases come from a group that is too large for one batch


class Part(NamedTuple):
    """A stretch of the output."""

    rows: bytes
    tally: Tally


@dataclass(frozen=True)
class Job:
    horizon: int
    outputs: Outputs
    csv: bool
    season: int | None = None
    holidays: str | None = None
    series: tuple[str, ...] = ()  # none means all
    skip_bad: bool = field(default=False, repr=False)  # changes no row, so a rerun with it reuses those made
    future: Future | None = field(default=None, repr=False)

    @property
    def batch_size(self) -> int:
        return min(BATCH_SERIES, max(BATCH_POINTS // self.horizon, 1))

    def read(self, model: Model, source: Source) -> tuple[list[Batch], Tally]:
        """Groups stay whole, since the targets that were not asked for still inform the others."""
        tally, named, items = Tally(), set(self.series), list[tuple[Group | Case, int]]()

        def skip(skipped: Skipped) -> None:
            tally.skipped.append(skipped)
            self.check(tally)

        for group in groups_of(source.read(model.uses_covariates, tally.reading, skip)):
            ids = [member.item_id for member in group if member.role == "target"]
            if self.future:
                self._match_future(group, source, tally)
            tally.first_read.extend(ids[: FIRST - len(tally.first_read)])
            tally.named.update(found := named.intersection(ids))
            if count := len(found if named else ids):
                items += self._items(model, group, count)
        tally.wanted = sum(count for _, count in items)
        cut = bundles(items, lambda item: item[1], self.batch_size)
        return [Batch(source.number, [item for item, _ in batch]) for batch in cut], tally

    def forecast(self, model: Model, batch: Batch) -> Part:
        tally, targets, forecasts = Tally(), list[Series](), list[np.ndarray]()
        for cases in case_batches(self.cases(model, batch, tally), self.batch_size):
            for done, found in self._finite(model, cases, tally):
                targets += [case.target for case in done]
                forecasts.append(found)
        self.check(tally)
        if not targets:
            return Part(b"", tally)
        tally.written, tally.first_written = len(targets), [(t.item_id, batch.piece) for t in targets[:FIRST]]
        rows = encoded_rows(targets, np.concatenate(forecasts), self.horizon, self.outputs.columns, self.csv)
        return Part(rows, tally)

    def check(self, tally: Tally) -> None:
        """Stop at a bad series or file, unless the user has said to go on."""
        if tally.skipped and not self.skip_bad:
            name, reason = tally.skipped[0]
            if "--aggregate" in reason:  # the table is a log, and its other series are no better
                raise UserError(reason)
            raise UserError(f"cannot forecast {name!r}: {reason}. To go on without it, pass --skip-bad")

    def cases(self, model: Model, batch: Batch, tally: Tally) -> Iterator[Case]:
        """Those that can be forecast. The others go into the tally."""
        refused = dict[str, str]()
        for item in batch.items:
            try:
                cases = [item] if isinstance(item, Case) else self._cases_of(model, item)
            except UserError as error:
                assert isinstance(item, list)
                key = item[0].origin.key if item[0].origin and item[0].origin.key else item[0].item_id
                if refused.setdefault(str(error), key) != key:
                    raise  # what is said of two series in the same words is wrong with the whole job
                tally.skipped += [(member.item_id, str(error)) for member in item if self._wants(member)]
                continue
            for case in cases:
                if model.sees(case.target.values):
                    yield case
                else:
                    tally.empty.append(case.target.item_id)

    def predict(self, model: Model, cases: Sequence[Case], notes: Notes | None = None) -> np.ndarray:
        """[cases, columns, steps]. Only the baseline has a use for seasons."""
        seasons = np.array([1 if model.forecaster else self._season(case.target) for case in cases])
        forecasts = self.outputs.empty(len(cases), self.horizon)
        for season in np.unique(seasons).tolist():
            rows = np.flatnonzero(seasons == season).tolist()
            targets, covariates = zip(*(cases[row] for row in rows), strict=True)
            histories, ids = [one.values for one in targets], [one.item_id for one in targets]
            forecasts[rows] = model.predict(
                histories, self.horizon, season, covariates, self.outputs, notes, ids
            )
        return forecasts

    def _season(self, target: Series) -> int:
        return self.season or baseline_season(target.freq, len(target.values), target.calendar)

    def _wants(self, member: Series) -> bool:
        return member.role == "target" and (not self.series or member.item_id in self.series)

    def _cases_of(self, model: Model, group: Group) -> list[Case]:
        cases = forecast_cases(group, self.horizon, model.uses_covariates, self.future, self.holidays)
        return [case for case in cases if self._wants(case.target)]

    def _items(self, model: Model, group: Group, count: int) -> list[tuple[Group | Case, int]]:
        """Each with its number of series. Making cases takes time, so it is best left to the batch."""
        if count > self.batch_size:
            with suppress(UserError):  # its batch will meet the error again, and deal with it
                return [(case, 1) for case in self._cases_of(model, group)]
        return [(group, count)]

    def _match_future(self, group: Group, source: Source, tally: Tally) -> None:
        """The future learns from a group which of its columns are ids, so the very first is shown to it."""
        assert self.future
        if origin := group[0].origin:
            if not (source.number or tally.history_ids):
                with suppress(UserError):
                    self.future.extend(group, self.horizon)
                tally.future_ids = self.future.ids
            tally.history_ids.add(origin.key)

    def _finite(
        self, model: Model, cases: list[Case], tally: Tally
    ) -> Iterator[tuple[list[Case], np.ndarray]]:
        """Runs of cases with their forecasts. A run that fails is halved until the bad ones are alone."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                forecasts = self.predict(model, cases, notes := Notes())
            if not np.isfinite(forecasts).all():
                raise UserError("its forecast is not finite, because its values overflow")
        except UserError as error:
            if len(cases) > 1:
                yield from self._finite(model, cases[: len(cases) // 2], tally)
                yield from self._finite(model, cases[len(cases) // 2 :], tally)
            else:
                tally.skipped.append((cases[0].target.item_id, str(error)))
                self.check(tally)
        else:
            tally.notes.merge(notes)
            yield cases, forecasts
