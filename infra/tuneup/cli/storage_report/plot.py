"""The report as one SVG image, with no script and nothing to fetch."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from tuneup.cli.storage_report.figures import BenchmarkFigures, Period, Report
from tuneup.cli.storage_report.text import faults, milliseconds
from tuneup.views.charts import SVG, drawn, markup, new_chart
from tuneup_trainer.spec import printable

_WIDTH = 600
_HEIGHT = 320
_LINE = 22
_ABOVE_A_HEADING = 10
_MOST_LABELS = 8


def as_svg(report: Report) -> str:
    root = Element(f"{{{SVG}}}svg")
    top = 8
    SubElement(root, f"{{{SVG}}}rect", width="100%", height="100%", fill="white")
    for heading, notes, charts in _sections(report):
        top += _ABOVE_A_HEADING
        lines = [(_plain(heading, 100), "bold 18px"), *((_plain(x, 170), "13px") for x in notes)]
        for text, font in lines:
            top += _LINE
            style = f"font: {font} sans-serif"
            SubElement(root, f"{{{SVG}}}text", x="20", y=str(top - 6), style=style).text = text
        for number, chart in enumerate(charts):
            row, column = divmod(number, 2)
            root.append(panel := drawn(chart))
            panel.attrib.update(x=str(column * _WIDTH), y=str(top + row * _HEIGHT))
            panel.attrib.update(width=str(_WIDTH), height=str(_HEIGHT))
        top += math.ceil(len(charts) / 2) * _HEIGHT
    width, height = str(2 * _WIDTH), str(top + 8)
    root.attrib.update(width=width, height=height, viewBox=f"0 0 {width} {height}")
    return markup(root)


def _sections(report: Report) -> Iterator[tuple[str, list[str], list[Any]]]:
    """A heading, notes and four charts for each benchmark, below two that compare them."""
    measured = [benchmark for benchmark in report.benchmarks if benchmark.samples]
    if len(measured) > 1:
        yield report.place, [], [_percentiles(measured), _totals(measured)]
    for x in report.benchmarks:
        charts = [*_by_minute(x), _percentiles([x]), *_time_shares(x)] if x.samples else []
        yield x.name, [*faults(x), *x.warnings], charts


def _plain(text: str, longest: int) -> str:
    """The text, shortened and without the characters that XML cannot hold."""
    text = re.sub(r"[\n\ufffe\uffff]", " ", printable(text))
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def _chart(kind: str, title: str, labels: Sequence[str], **options: Any) -> Any:
    chart = new_chart(kind, title=title, width=_WIDTH, height=_HEIGHT, **options)
    every = math.ceil(len(labels) / _MOST_LABELS)
    chart.x_labels = [label if n % every == 0 else "" for n, label in enumerate(labels)]
    chart.show_dots = len(labels) <= 60
    return chart


def _latency_chart(title: str, labels: Sequence[str], **options: Any) -> Any:
    options |= {"include_x_axis": True, "allow_interruptions": True}
    return _chart("Line", f"{title} (ms)", labels, value_formatter=milliseconds, **options)


def _percentiles(benchmarks: Sequence[BenchmarkFigures]) -> Any:
    curves = {b.name: b.latency_ms.percentiles for b in benchmarks if b.latency_ms}
    labels = list(next(iter(curves.values())))
    several = len(curves) > 1
    chart = _latency_chart(
        "Latency by percentile", labels, show_legend=several, legend_at_bottom_columns=2
    )
    for name, curve in curves.items():
        chart.add(_plain(name, 40), list(curve.values()))
    return chart


def _by_minute(benchmark: BenchmarkFigures) -> list[Any]:
    clock = [f"{minute.start:%H:%M}" for minute in benchmark.minutes]
    latency = _latency_chart("Latency by UTC minute", clock, legend_at_bottom_columns=3)
    for name in ("p50", "p90", "p99"):
        latency.add(name, [getattr(m.latency_ms, name, None) for m in benchmark.minutes])
    unit, rates = _rates(benchmark.minutes, bool(benchmark.bytes_per_second))
    throughput = _chart("Bar", f"Throughput by UTC minute ({unit})", clock, show_legend=False)
    return [latency, throughput.add(unit, rates)]


def _rates(periods: Sequence[Period], in_bytes: bool) -> tuple[str, list[float | None]]:
    if not in_bytes:
        return "samples/s", [period.samples_per_second for period in periods]
    return "MiB/s", [p.bytes_per_second and p.bytes_per_second / 2**20 for p in periods]


def _totals(benchmarks: Sequence[BenchmarkFigures]) -> Any:
    unit, rates = _rates(benchmarks, all(b.bytes_per_second for b in benchmarks))
    chart = _chart("Bar", f"Throughput ({unit})", [""], legend_at_bottom_columns=2)
    for benchmark, rate in zip(benchmarks, rates, strict=True):
        chart.add(_plain(benchmark.name, 40), [rate])
    return chart


def _time_shares(benchmark: BenchmarkFigures) -> Iterator[Any]:
    if ranks := [rank for rank in benchmark.ranks if rank.waiting_share is not None]:
        labels = [f"rank {rank.rank}" for rank in ranks]
        title = "Where the steps' time went (%)"
        chart = _chart("StackedBar", title, labels, range=(0, 100), legend_at_bottom_columns=3)
        data = [100 * (rank.waiting_share or 0) for rank in ranks]
        peers = [100 * (rank.barrier_share or 0) for rank in ranks]
        chart.add("waiting for data", data).add("waiting for other ranks", peers)
        yield chart.add("computing", [100 - a - b for a, b in zip(data, peers, strict=True)])
