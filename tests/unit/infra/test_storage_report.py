import json
import random
import re
from xml.etree import ElementTree

import numpy
import pytest

from tuneup.cli.storage_report.command import read_report
from tuneup.cli.storage_report.plot import as_svg
from tuneup.cli.storage_report.text import as_text
from tuneup_trainer.spec import BadInput, RunFailure
from tuneup_trainer.spec.benchmark import RankFailure, RankSummary

NEW_YEAR = 1767225600
HEADER = "timestamp,sample_lat\n"


def write_rank(folder, rank=0, rows=None, *, summary=True, **changes):
    """By default a sample of 1 MiB each second for two minutes: 10 ms, and then 50 ms."""
    rows = rows or [(second + 0.5, 10 if second < 60 else 50) for second in range(120)]
    folder.mkdir(parents=True, exist_ok=True)
    lines = (f"{NEW_YEAR + when},{latency}\n" for when, latency in rows)
    (folder / f"results-{rank}.csv").write_text(HEADER + "".join(lines))
    fields = {
        **dict.fromkeys(["steps", "samples", "objects"], len(rows)),
        **dict.fromkeys(["sample_bytes", "fetched_bytes", "object_bytes"], len(rows) << 20),
        "started": NEW_YEAR,
        "seconds": 120,
        "waiting_seconds": 30,
        "barrier_seconds": 0,
        "rank": rank,
        "ranks": 1,
        "retries": 0,
        "settings": {"read_order": "Sequential"},
    }
    if summary:
        (folder / f"results-{rank}.json").write_bytes(RankSummary(**fields | changes).to_bytes())


def only(folder):
    (benchmark,) = read_report(folder).benchmarks
    return benchmark


def test_figures_overall_and_per_minute(tmp_path):
    write_rank(tmp_path, 0, ranks=2, barrier_seconds=24)
    write_rank(tmp_path, 1, ranks=2, waiting_seconds=90, retries=3)
    report = read_report(tmp_path)
    (found,) = json.loads(report.model_dump_json())["benchmarks"]
    expected = {"samples": 240, "seconds": 120, "bytes_per_second": 2 << 20, "retries": 3}
    expected |= {"waiting_share": 0.5, "barrier_share": 0.1, "missing_ranks": [], "warnings": []}
    assert {key: found[key] for key in expected} == expected
    assert [found["latency_ms"][key] for key in ("p50", "p90", "mean")] == [10, 50, 30]
    minutes = [(m["start"], m["latency_ms"]["p99"], m["samples"]) for m in found["minutes"]]
    assert minutes == [("2026-01-01T00:00:00Z", 10, 120), ("2026-01-01T00:01:00Z", 50, 120)]
    text = as_text(report)
    assert "50.0% of the time for data, 10.0% for other ranks" in text
    assert re.search(r"2026-01-01 00:01 +120 +2.0 MiB/s +50 +50 +50 +50\n?", text)


def test_percentiles_agree_with_numpy(tmp_path):
    chance = random.Random(0)
    values = [chance.lognormvariate(2, 2) for _ in range(5000)]
    write_rank(tmp_path, rows=[(n / 50, value) for n, value in enumerate(values)])
    exact = numpy.percentile(values, [0, 50, 90, 95, 99, 99.9, 100], method="inverted_cdf")
    exact[5] = sorted(values)[4994]  # 99.9 / 100 is a little over 0.999.
    assert list(only(tmp_path).latency_ms.percentiles.values()) == pytest.approx(exact, rel=0.005)


def test_a_stalled_minute_shows_and_a_part_of_one_counts_as_that(tmp_path):
    write_rank(tmp_path, rows=[(55, 1), (125, 1)], started=NEW_YEAR + 50, seconds=90)
    assert [minute.samples_per_second for minute in only(tmp_path).minutes] == [1 / 10, 0, 1 / 20]


def test_readers_that_took_turns_are_not_added_up(tmp_path):
    write_rank(tmp_path, 0, ranks=2)
    later = [(3600 + second, 10) for second in range(120)]
    write_rank(tmp_path, 1, later, ranks=2, started=NEW_YEAR + 3600)
    found = only(tmp_path)
    assert (found.bytes_per_second, len(found.minutes)) == (1 << 20, 4)
    assert "1.0 of the 2 readers ran at once" in found.warnings[0]


def test_what_is_missing_or_failed_is_said_everywhere(tmp_path):
    write_rank(tmp_path, 1, ranks=4, samples=500, warnings=["Caches may flatter"])
    write_rank(tmp_path, 2, summary=False)
    failure = RankFailure(rank=3, cause="storage", message="It broke.")
    (tmp_path / "failure.json").write_bytes(failure.to_bytes())
    report = read_report(tmp_path)
    assert report.benchmarks[0].missing_ranks == [0, 3]
    for view in (as_text(report), as_svg(report)):
        assert "Missing: rank 0, 3 of 4" in view
        assert "Rank 3 failed: It broke." in view
        assert "results-1.csv has 120 rows, but its rank took 500" in view
        assert "results-2.json is missing" in view
        assert "Caches may flatter" in view


def test_a_label_folder_with_results_of_the_older_set_up(tmp_path):
    write_rank(tmp_path / "new")
    write_rank(tmp_path / "old", summary=False)
    write_rank(tmp_path / "single", rows=[(0, 0)], summary=False)
    (tmp_path / "unmeasured").mkdir()
    (tmp_path / "unmeasured/results-0.csv").write_text(HEADER)
    (tmp_path / "failure.json").write_bytes(RunFailure(cause="x", message="A run's").to_bytes())
    report = read_report(tmp_path)
    new, old, single, unmeasured = report.benchmarks
    assert (old.name, old.latency_ms) == ("old", new.latency_ms)
    assert (old.samples_per_second, old.bytes_per_second) == (120 / 119, None)
    assert (old.waiting_share, single.samples_per_second) == (None, None)
    assert "results-0.csv has no rows." in unmeasured.warnings
    assert re.search(r"\nold +120 +1.0 samples/s +10 +50 +50 +50 +-\n", as_text(report))
    assert "Throughput (samples/s)" in as_svg(report)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefftimestamp,sample_lat\r\n1767225600.5,12.5\r\n\r\n",
        ",timestamp,sample_lat\n0,1767225600.5,12.5\n",
        'Monday\nSample Lat;Timestamp\n"12.5"; 1.7672256005e9',
    ],
)
def test_a_file_that_was_saved_again_reads_the_same(tmp_path, content):
    (tmp_path / "results-0.csv").write_text(content, encoding="utf-8")
    found = only(tmp_path)
    assert (found.latency_ms.p50, found.minutes[0].start.timestamp()) == (12.5, NEW_YEAR)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "holds no results-INDEX.csv"),
        ("results-0.csv", "timestamp,lat\n", r"csv:1: has no column sample_lat"),
        ("results-0.csv", HEADER + '1767225600,"1,250"', r'csv:2: sample_lat = "1,250"'),
        ("results-0.csv", HEADER + "1767225600,nan", "Write it as milliseconds"),
        ("results-0.csv", HEADER + "1767225600000,1", "Write it as Unix seconds"),
        ("results-0.csv", HEADER + "1767225600,1\n17672", "csv:3: the row has 1 cells"),
        ("results-0.csv", HEADER + "1767225600,1\n1867225600,1", "csv:3: .* over 31 days"),
        ("results-0.json", '{"rank": 0}', r"json: is damaged \(ranks: Field required"),
    ],
)
def test_a_fault_names_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(BadInput, match=message):
        read_report(tmp_path)


def test_the_plot_is_self_contained_and_users_text_stays_text(tmp_path):
    name = "<script>&amp;\x1b[2J"
    write_rank(tmp_path / name, warnings=['<image href="x"/>\x00'])
    write_rank(tmp_path / "other")
    report = read_report(tmp_path)
    svg = as_svg(report)
    elements = list(ElementTree.fromstring(svg).iter())
    assert {e.tag.partition("}")[2] for e in elements}.isdisjoint({"script", "image", "a"})
    assert not [key for element in elements for key in element.attrib if "href" in key]
    assert not re.search(r"@import|url\(|xml-stylesheet", svg)
    texts = [element.text for element in elements if element.tag.endswith("}text")]
    assert texts.count(r"<script>&amp;\x1b[2J") == 3  # Its heading, and two legends.
    assert texts.count("Latency by UTC minute (ms)") == 2
    assert "\x1b" not in as_text(report)
