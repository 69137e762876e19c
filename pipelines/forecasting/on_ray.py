"""A forecast as a Ray Data job. Each task leaves its rows beside the output, so that a rerun skips it."""

import hashlib
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.lock import exclusive, refuse_foreign
from corpus.files.stores import expect_answer
from corpus.readers.sources import find_files
from pipelines import cluster
from pipelines.evaluation.runner import SavedResults, run_tasks
from pipelines.forecasting.inputs import Source
from pipelines.forecasting.job import Job, Part
from pipelines.forecasting.models import Model
from pipelines.forecasting.tally import Tally

LOCK = "forecast.lock"
SHARE_POINTS = 100_000  # the fewest that repay a worker's start


@dataclass(frozen=True)
class ForecastTask:
    """A share of one piece's batches. It writes their rows end to end, and returns where each lies."""

    job: Job
    source: Source
    share: int
    shares: int
    given: str  # the identities of the model, the options and the future
    folder: Folder

    @property
    def name(self) -> str:
        return self.source.piece.label

    @property
    def identity(self) -> str:
        piece = self.source.piece.key, self.source.number, sorted(self.source.separate)
        return f"forecast {piece} {self.share}/{self.shares} {self.given}"

    @property
    def file(self) -> str:
        return hashlib.sha256(self.identity.encode()).hexdigest()[:32] + ".rows"

    def run(self, models: Sequence[Model]) -> dict[str, Any]:
        (model,), spans = models, []
        expect_answer(self.folder.path)
        batches, of_piece = self.job.read(model, self.source)
        tally = Tally() if self.share else of_piece
        first, stop = (len(batches) * share // self.shares for share in (self.share, self.share + 1))
        with self.folder.create(self.file) as file:
            for batch in batches[first:stop]:
                rows, later = self.job.forecast(model, batch)
                tally.merge(later)
                if rows:
                    spans.append((file.tell(), file.tell() + file.write(rows), zlib.crc32(rows)))
        return {"spans": spans, "tally": tally.model_dump(mode="json")}


def forecast_on_ray(
    job: Job,
    model: Model,
    sources: Sequence[Source],
    future: str | None,
    out: str,
    workers: int | None,
    device: str,
) -> Generator[Part, None, None]:
    futures = [file.stored.identity() for file in find_files(future, [], [])] if future else []
    given = f"{model.identity} {job!r} {futures}"
    with cluster.connect(), _held(cluster.shared_output(parts_folder(out))) as folder:
        import ray  # only now, since it reads the settings that connecting makes

        # Each share reads its whole piece, so pieces are shared only among workers that would have none.
        spare = (workers or int(ray.cluster_resources().get("CPU", 1))) // len(sources)
        counts = [max(1, min(spare, source.piece.points // SHARE_POINTS)) for source in sources]
        tasks = [
            ForecastTask(job, source, share, shares, given, folder)
            for source, shares in zip(sources, counts, strict=True)
            for share in range(shares)
        ]
        saved = SavedResults(folder.path, [model])
        results = run_tasks(tasks, [model], saved, True, workers, device, "forecasting part")
        for task, result in zip(tasks, results, strict=True):
            yield Part(b"", Tally(**result["tally"]))
            name = task.file
            for start, stop, checksum in result["spans"]:
                (rows,) = folder.read_ranges([(name, start, stop)])
                if zlib.crc32(rows) != checksum:
                    saved.put(task, None)
                    raise UserError(f"{folder.path}/{name} is damaged: run the same command to make it again")
                yield Part(rows, Tally())


def parts_folder(out: str) -> str:
    return f"{out}.parts"


def remove_parts(out: str) -> None:
    """Once the output is whole. Those of a run that is still going stay."""
    folder = Folder(parts_folder(out))
    if LOCK in folder.names():
        with suppress(UserError), exclusive(folder, LOCK):
            for name in folder.names():
                if not name.startswith(LOCK):  # which goes last, because it marks the folder as ours
                    folder.remove(name)
            folder.remove("")


@contextmanager
def _held(path: str) -> Iterator[Folder]:
    refuse_foreign(Folder(path), LOCK)
    with exclusive(Folder(path), LOCK) as claim:
        yield Folder(path, claim=claim)
