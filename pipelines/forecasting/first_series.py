"""The picture of a forecast's first series. They are forecast again, since workers return only rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from kairos.forecasting.groups import Case
from kairos.forecasting.outputs import Outputs
from pipelines.forecasting.inputs import Source
from pipelines.forecasting.job import Job
from pipelines.forecasting.models import Model
from pipelines.forecasting.pictures import draw_forecasts, draw_totals
from pipelines.forecasting.tally import Tally


def draw_first(
    file: BinaryIO, job: Job, model: Model, sources: Sequence[Source], first: Sequence[tuple[str, int]]
) -> None:
    """`first` has each series' id and the number of its piece."""
    only = replace(
        job, series=tuple(item_id for item_id, _ in first), outputs=Outputs(total=job.outputs.total)
    )
    cases = list[Case]()
    for piece in dict.fromkeys(piece for _, piece in first):
        cases += [
            case
            for batch in only.read(model, sources[piece])[0]
            for case in only.cases(model, batch, Tally())
        ]
    targets, deciles = [case.target for case in cases], only.predict(model, cases)
    if job.outputs.total:
        marks = job.predict(model, cases)[..., 0]
        marked = [dict(zip(job.outputs.columns, row, strict=True)) for row in marks]
        draw_totals(file, list(zip(targets, deciles, marked, strict=True)), job.horizon)
    else:
        draw_forecasts(file, list(zip(targets, deciles, strict=True)))
