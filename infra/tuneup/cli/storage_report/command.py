"""`tuneup storage-report`: find the benchmarks under a folder or prefix, and report them."""

import re
import tempfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from tuneup.cli.files import write
from tuneup.cli.options import AsJson
from tuneup.cli.storage_report.figures import BenchmarkFigures, Report
from tuneup.cli.storage_report.plot import as_svg
from tuneup.cli.storage_report.rows import Rows, read_rows
from tuneup.cli.storage_report.summary import summarize
from tuneup.cli.storage_report.text import as_text
from tuneup_trainer.data.textfile import open_text
from tuneup_trainer.spec import FAILURE, BadInput
from tuneup_trainer.spec.benchmark import RankFailure, RankSummary
from tuneup_trainer.storage import Store, open_store

_IF_DAMAGED = "copy it again, or remove it to report from the CSV files alone"
_RESULTS = re.compile(r"results-(0|[1-9][0-9]{0,4})\.(csv|json)")


def storage_report(
    place: Annotated[str, typer.Argument(help="A benchmark's output, or a folder of them.")],
    as_json: AsJson = False,
    plot: Annotated[Path | None, typer.Option(help="Draw latency into this SVG file.")] = None,
) -> None:
    """Report a storage benchmark's throughput, latency and time spent waiting for data."""
    if plot and plot.suffix.lower() != ".svg":
        raise typer.BadParameter("the plot is an SVG; end its name in .svg", param_hint="--plot")
    report = read_report(place)
    print(report.model_dump_json(indent=2) if as_json else as_text(report))
    if plot:
        write(plot, as_svg(report))


def read_report(place: str | Path) -> Report:
    """Every benchmark at or below `place`. Raises BadInput, or StorageError."""
    address = str(place)
    store = open_store(address, patience=20)
    folders: dict[PurePosixPath, list[str]] = defaultdict(list)
    for name in store.list():
        path = PurePosixPath(name)
        if _RESULTS.fullmatch(path.name) or path.name == FAILURE:
            folders[path.parent].append(name)
    whole = address.rstrip("/") if address.startswith("gs://") else str(Path(address).resolve())
    benchmarks = [
        _benchmark(store, str(folder) if folder.name else whole.rpartition("/")[2], names)
        for folder, names in sorted(folders.items())
    ]
    benchmarks = [b for b in benchmarks if b.ranks or b.missing_ranks or b.failure]
    if not benchmarks:
        problem = "holds no results-INDEX.csv, which a reader writes when it finishes"
        remedy = "name the folder of a benchmark or of its label"
        raise BadInput.of(address, None, problem, remedy)
    return Report(place=address, benchmarks=benchmarks)


def _benchmark(store: Store, title: str, names: list[str]) -> BenchmarkFigures:
    rows: dict[int, Rows] = {}
    summaries: dict[int, RankSummary] = {}
    failure = None
    with tempfile.TemporaryDirectory(prefix="tuneup-") as scratch:
        for name in names:
            copy = Path(scratch, "file")
            address = f"{store.address}/{name}"
            try:
                store.download(name, copy)
            except FileNotFoundError:
                continue  # A reader that starts again clears its files.
            found = _RESULTS.fullmatch(name.rpartition("/")[2])
            with open_text(copy, address, None) as text:
                if not found:
                    left = RankFailure.from_bytes(text.read(), address, _IF_DAMAGED)
                    failure = left if "rank" in left.model_fields_set else None  # not a trainer's
                elif found[2] == "json":
                    summary = RankSummary.from_bytes(text.read(), address, _IF_DAMAGED)
                    summaries[int(found[1])] = summary
                else:
                    rows[int(found[1])] = read_rows(text, address)
    return summarize(title, rows, summaries, failure)
