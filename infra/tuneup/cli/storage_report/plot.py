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

_WIDTH, _HEIGHT, _LINE = 600, 320, 22
_MOST_LABELS = 8


def as_svg(report: Report) -> str:
    """Four charts for each benchmark, below two that compare them if there are several."""
    page = _Page()
    measured = [benchmark for benchmark in report.benchmarks if benchmark.samples]
    if len(measured) > 1:
        page.write(report.place, heading=True)
        page.draw([_percentiles(measured), _totals(measured)])
    for benchmark in report.benchmarks:
        page.write(benchmark.name, heading=True)
        for note in [*faults(benchmark), *benchmark.warnings]:
            page.write(note)
        if benchmark.samples:
            page.draw(_by_minute(benchmark))
            page.draw([_percentiles([benchmark]), *_time_shares(benchmark)])
    return page.finish()


class _Page:
    def __init__(self) -> None:
        self._root, self._height = Element(f"{{{SVG}}}svg"), 8
        SubElement(self._root, f"{{{SVG}}}rect", width="100%", height="100%", fill="white")

    def write(self, text: str, *, heading: bool = False) -> None:
        self._height += _LINE + 10 if heading else _LINE
        style = f"font: {'bold 18px' if heading else '13px'} sans-serif"
        line = SubElement(
            self._root, f"{{{SVG}}}text", x="20", y=str(self._height - 6), style=style
        )
        line.text = _plain(text, 100 if heading else 170)

    def draw(self, charts: Sequence[Any]) -> None:
        for column, chart in enumerate(charts):
            panel = drawn(chart)
            box = {"x": column * _WIDTH, "y": self._height, "width": _WIDTH, "height": _HEIGHT}
            panel.attrib.update({name: str(value) for name, value in box.items()})
            self._root.append(panel)
        self._height += _HEIGHT

    def finish(self) -> str:
        width, height = str(2 * _WIDTH), str(self._height + 8)
        self._root.attrib.update(width=width, height=height, viewBox=f"0 0 {width} {height}")
        return markup(self._root)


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
