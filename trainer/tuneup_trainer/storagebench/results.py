"""One rank's files in the output folder, which it may not list."""

import logging
from pathlib import Path

from tuneup_trainer.spec import FAILURE, BadInput, RunFailure
from tuneup_trainer.spec.benchmark import BenchmarkFile, RankFailure, RankSummary, results_name
from tuneup_trainer.storage import StorageError, open_store
from tuneup_trainer.storage.output import Output

log = logging.getLogger(__name__)


class Results:
    def __init__(self, settings: BenchmarkFile, rank: int, ranks: int, patience: float) -> None:
        if not settings.output.startswith("gs://") and Path(settings.output).is_file():
            raise BadInput.of("output", settings.output, "is a file", "name a folder")
        self.settings = settings.model_dump(mode="json", exclude={"output", "storage"})
        """The settings that decide the measurement."""
        self._rank, self._ranks, self._patience = rank, ranks, patience
        self._needed = range(ranks) if settings.barrier else [rank]
        self._store = open_store(settings.output, patience=patience)

    def are_complete(self) -> bool:
        """Whether this rank has results. With a barrier, every rank must have them."""
        self._is_there(self._rank)  # Before it is overwritten, it must be this benchmark's.
        return all(map(self._is_there, self._needed))

    def begin(self) -> None:
        """Clear an earlier start's files, and find out now whether writing works."""
        self._store.delete(results_name(self._rank, "json"))
        self._store.delete(results_name(self._rank, "csv"))
        earlier = Output(self._store).read(FAILURE, RankFailure)
        # An independent reader may start late, and must leave another's failure standing.
        if earlier and (earlier.rank == self._rank or earlier.rank >= self._ranks):
            self._store.delete(FAILURE)
        self._store.write(probe := f".probe-{self._rank}", b"")
        self._store.delete(probe)

    def store(self, rows: Path, summary: RankSummary) -> None:
        self._store.upload(rows, results_name(self._rank, "csv"))
        self._store.write(results_name(self._rank, "json"), summary.to_bytes())

    def store_failure(self, failure: RunFailure) -> None:
        # Storage may be the very thing that failed, and patience has been spent on it.
        brief = open_store(self._store.address, patience=min(self._patience, 10))
        try:
            brief.write(FAILURE, RankFailure(rank=self._rank, **dict(failure)).to_bytes())
        except StorageError as error:
            log.warning("Could not store %s: %s", FAILURE, error)

    def _is_there(self, rank: int) -> bool:
        summary = Output(self._store).read(results_name(rank, "json"), RankSummary)
        if summary is None:
            return False
        ours = self.settings | {"ranks": self._ranks}
        theirs = summary.settings | {"ranks": summary.ranks}
        if keys := [key for key, value in ours.items() if theirs.get(key, value) != value]:
            problem = f"holds the results of another benchmark, which differs in {', '.join(keys)}"
            raise BadInput.of("output", self._store.address, problem, "choose another output")
        return True
