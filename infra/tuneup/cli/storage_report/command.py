"""`tuneup storage-report`."""

from pathlib import Path
from typing import Annotated

import typer

from tuneup.cli.files import write
from tuneup.cli.options import AsJson
from tuneup.cli.storage_report.files import read_report
from tuneup.cli.storage_report.plot import as_svg
from tuneup.cli.storage_report.text import as_text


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
