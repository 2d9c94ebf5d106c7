"""The report for a terminal."""

from collections.abc import Iterator, Sequence

from tuneup.cli.storage_report.figures import BenchmarkFigures, Period, Report
from tuneup_trainer.spec import printable
from tuneup_trainer.spec.benchmark import readable_size

_COLUMNS = ["samples", "throughput", "p50 ms", "p90 ms", "p99 ms", "max ms"]
_UNKNOWN = "-"


def as_text(report: Report) -> str:
    """Plain text, with no markup and no control characters."""
    sections = ["\n".join(_lines(benchmark)) for benchmark in report.benchmarks]
    if len(report.benchmarks) > 1:
        rows = [[b.name, *_cells(b), _percent(b.waiting_share)] for b in report.benchmarks]
        sections.append("\n".join(_table(["benchmark", *_COLUMNS, "waited"], rows)))
    return printable("\n\n".join(sections))


def faults(benchmark: BenchmarkFigures) -> Iterator[str]:
    """Why a benchmark's figures are incomplete: a rank failed, or left no results."""
    if benchmark.failure:
        yield benchmark.failure
    if missing := benchmark.missing_ranks:
        listed = ", ".join(map(str, missing[:20])) + (", ..." if len(missing) > 20 else "")
        total = len(missing) + len(benchmark.ranks)
        yield f"Missing: rank {listed} of {total}. The figures cover the rest."


def milliseconds(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _lines(benchmark: BenchmarkFigures) -> Iterator[str]:
    yield benchmark.name
    yield from (f"  {fault}" for fault in faults(benchmark))
    yield from (f"  Warning: {warning}" for warning in benchmark.warnings)
    if not benchmark.latency_ms:
        return
    yield from (f"  {name:<12}{value}" for name, value in _headlines(benchmark))
    ranks = [[str(r.rank), *_cells(r), _percent(r.waiting_share)] for r in benchmark.ranks]
    minutes = [[f"{minute.start:%Y-%m-%d %H:%M}", *_cells(minute)] for minute in benchmark.minutes]
    tables = [(["rank", *_COLUMNS, "waited"], ranks), (["minute (UTC)", *_COLUMNS], minutes)]
    for header, rows in tables:
        yield ""
        yield from (f"  {line}" for line in _table(header, rows))


def _headlines(benchmark: BenchmarkFigures) -> Iterator[tuple[str, str]]:
    read = f"{benchmark.samples:,} samples in {benchmark.seconds:,.1f} s"
    if settings := benchmark.settings:
        read += f", {settings.get('read_order')}" + (", mounted" if settings.get("mounts") else "")
    yield "Read", read
    if benchmark.fetched_bytes is not None:
        yield "Fetched", f"{readable_size(benchmark.fetched_bytes)}, {benchmark.retries} retries"
    rate = _throughput(benchmark)
    if benchmark.bytes_per_second:
        rate += f", {benchmark.samples_per_second:,.1f} samples/s"
    yield "Throughput", rate
    if latency := benchmark.latency_ms:
        figures = (f"{name} {milliseconds(value)}" for name, value in latency.percentiles.items())
        yield "Latency ms", "  ".join(figures)
    if benchmark.waiting_share is not None:
        waited = f"{_percent(benchmark.waiting_share)} of the time for data"
        if benchmark.barrier_share:
            waited += f", {_percent(benchmark.barrier_share)} for other ranks"
        yield "Waited", waited


def _throughput(period: Period) -> str:
    if period.bytes_per_second is not None:
        return f"{readable_size(period.bytes_per_second)}/s"
    rate = period.samples_per_second
    return _UNKNOWN if rate is None else f"{rate:,.1f} samples/s"


def _percent(share: float | None) -> str:
    return _UNKNOWN if share is None else f"{share:.1%}"


def _cells(period: Period) -> list[str]:
    latencies = [_UNKNOWN] * 4
    if latency := period.latency_ms:
        latencies = list(map(milliseconds, [latency.p50, latency.p90, latency.p99, latency.max]))
    return [f"{period.samples:,}", _throughput(period), *latencies]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *rest = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    for name, *cells in [header, *rows]:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, rest)])
