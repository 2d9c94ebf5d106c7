"""One benchmark's figures, from the files of its ranks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from tuneup.cli.storage_report.figures import BenchmarkFigures, Minute, Rank
from tuneup.cli.storage_report.rows import Latencies, Rows
from tuneup_trainer.spec.benchmark import RankFailure, RankSummary, results_name

Span = tuple[float, float]
"""A start and an end, in Unix seconds."""


def summarize(
    name: str,
    files: Mapping[int, Rows],
    summaries: Mapping[int, RankSummary],
    failure: RankFailure | None,
) -> BenchmarkFigures:
    rows = {rank: files[rank] for rank in sorted(files) if files[rank]}
    known = {rank: summaries[rank] for rank in rows if rank in summaries}
    samples = sum(summary.samples for summary in known.values())
    size = sum(summary.sample_bytes for summary in known.values()) / samples if samples else None
    spans = {rank: (rows[rank].first, rows[rank].last) for rank in rows}
    spans |= {rank: (each.started, each.started + each.seconds) for rank, each in known.items()}
    running = _joined(spans.values())
    latencies = {rank: Latencies(rows[rank].by_minute.values()) for rank in rows}
    ranks = [
        Rank(
            rank=rank,
            **_period(latencies[rank], [spans[rank]], size),
            **_shares([known[rank]] if rank in known else []),
        )
        for rank in rows
    ]
    expected = [summary.ranks for summary in summaries.values()] + [rank + 1 for rank in files]
    return BenchmarkFigures(
        name=name,
        settings=next((summary.settings for summary in summaries.values()), {}),
        **_period(Latencies(latencies.values()), running, size),
        **_shares(list(known.values())),
        fetched_bytes=sum(s.fetched_bytes for s in known.values()) if known else None,
        retries=sum(s.retries for s in known.values()) if known else None,
        ranks=ranks,
        missing_ranks=[rank for rank in range(max(expected, default=0)) if rank not in rows],
        minutes=list(_minutes(list(rows.values()), running, size)),
        failure=f"Rank {failure.rank} failed: {failure.message}" if failure else None,
        warnings=list(dict.fromkeys(_warnings(files, known, list(spans.values())))),
    )


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Merge overlapping spans. Adding up rates would overstate readers that took turns."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def _length(spans: Iterable[Span]) -> float:
    return sum(max(end - start, 0) for start, end in spans)


def _period(latencies: Latencies, spans: list[Span], sample_size: float | None) -> dict[str, Any]:
    seconds = _length(spans)
    rate = len(latencies) / seconds if seconds else None
    return {
        "samples": len(latencies),
        "seconds": seconds,
        "samples_per_second": rate,
        "bytes_per_second": rate * sample_size if rate is not None and sample_size else None,
        "latency_ms": latencies.summary(),
    }


def _shares(summaries: list[RankSummary]) -> dict[str, Any]:
    seconds = sum(summary.seconds for summary in summaries)
    return {
        "waiting_share": sum(s.waiting_seconds for s in summaries) / seconds if seconds else None,
        "barrier_share": sum(s.barrier_seconds for s in summaries) / seconds if seconds else None,
    }


def _minutes(files: list[Rows], running: list[Span], size: float | None) -> Iterator[Minute]:
    # A minute in which the readers ran and got nothing is the one most worth seeing.
    minutes = {x for start, end in running for x in range(int(start // 60), math.ceil(end / 60))}
    for minute in sorted(minutes.union(*(rows.by_minute for rows in files))):
        parts = (rows.by_minute[minute] for rows in files if minute in rows.by_minute)
        spans = [(max(start, minute * 60), min(end, minute * 60 + 60)) for start, end in running]
        when = datetime.fromtimestamp(minute * 60, UTC)
        yield Minute(start=when, **_period(Latencies(parts), spans, size))


def _warnings(
    rows: Mapping[int, Rows], known: Mapping[int, RankSummary], spans: list[Span]
) -> Iterator[str]:
    if rows and not known:
        yield "There are only CSV files, so bytes, waiting and the number of ranks are unknown."
    for rank, found in sorted(rows.items()):
        if not found:
            yield f"{results_name(rank, 'csv')} has no rows."
        elif summary := known.get(rank):
            yield from summary.warnings
            if len(found) != summary.samples:
                file = results_name(rank, "csv")
                yield f"{file} has {len(found)} rows, but its rank took {summary.samples} samples."
        elif known:
            yield f"{results_name(rank, 'json')} is missing, so that rank's waiting is unknown."
    if len(spans) > 1 and (seconds := _length(_joined(spans))):
        at_once = _length(spans) / seconds
        if at_once < 0.75 * len(spans):
            yield (
                f"On average {at_once:.1f} of the {len(spans)} readers ran at once, so storage "
                "did not see their full load. With compute.backend: jobset they run together."
            )
