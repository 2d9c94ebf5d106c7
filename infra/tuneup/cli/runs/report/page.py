"""A comparison as one HTML page, with no script and nothing to fetch."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup

from tuneup.cli.runs.report.figures import Comparison, RunFigures
from tuneup.formatting import dollars, length_of_time
from tuneup.views.charts import COLOURS, drawn, markup, new_chart
from tuneup_trainer.spec import printable
from tuneup_trainer.spec.outputs import Sample

_MARK = '<meta name="generator" content="tuneup report">'
_MEASURES = {
    "loss": "Held-out loss",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "exact_match": "Exact match",
}
_DASHES = ("none", "7 4", "2 4")  # For when the colours have all been used.
_CONTROL_TOKEN = re.compile(r"(<\|[^<>\s]+\|>|<(?:start|end)_of_turn>|</?s>|<[be]os>)")


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    full_bar: float
    best: set[str]
    """The best runs' names. Empty unless several runs were scored, all on the same tokens."""


def as_html(comparison: Comparison) -> str:
    runs = comparison.runs
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value, key: f"{value:.3f}" if key == "loss" else f"{value:.1%}",
        "duration": length_of_time,
        "dollars": dollars,
        "setting": _setting,
        "around_tokens": _CONTROL_TOKEN.split,
    }
    comparable = len({run.held_out_set for run in runs if run.tuned}) <= 1
    return environment.get_template("page.html").render(
        report=comparison,
        mark=Markup(_MARK),
        numbers={run.name: number for number, run in enumerate(runs)},
        colours=COLOURS,
        dashes=_DASHES,
        chart=_loss_chart(runs),
        averaged=any(1 < len(run.curve) < run.steps for run in runs),
        comparable=comparable,
        measures=list(_measures(runs, comparable)),
        shared={k: v for r in runs for k, v in r.settings.items() if k not in comparison.differing},
        questions=_questions(runs),
    )


def is_page(path: Path) -> bool:
    """Whether writing over it loses nothing. `mktemp` makes an empty file."""
    with path.open("rb") as file:
        start = file.read(1024)
    return not start or _MARK.encode() in start


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\t".join(map(printable, value.split("\t")))
    return value


def _loss_chart(runs: Sequence[RunFigures]) -> Markup | None:
    """The loss curves. The page names the runs, and its style sheet colours them."""
    points = [point for run in runs for point in run.curve]
    if not points:
        return None
    steps = _ticks(max(step for step, _ in points), least_gap=1)
    losses = _ticks(max(loss for _, loss in points), least_gap=0.001)
    chart = new_chart(
        "XY",
        width=520,
        height=280,
        margin=14,
        margin_left=24,
        margin_right=28,
        css=[],
        no_prefix=True,
        show_legend=False,
        range=(0, losses[-1]),
        xrange=(0, steps[-1]),
        x_labels=[{"value": step, "label": f"{step:,.0f}"} for step in steps],
        y_labels=[{"value": loss, "label": f"{loss:g}"} for loss in losses],
    )
    for run in runs:
        chart.add("", run.curve, show_dots=len(run.curve) == 1)
    root = drawn(chart, without=("script", "style", "title", "desc"))
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": "Loss by step"}
    return Markup(markup(root))


def _ticks(largest: float, least_gap: float) -> list[float]:
    """Round numbers from 0 to at least `largest`, in at most six gaps."""
    rough = max(largest / 6, least_gap)
    power = 10 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [gap * count for count in range(max(math.ceil(largest / gap), 1) + 1)]


def _measures(runs: Sequence[RunFigures], comparable: bool) -> Iterator[Measure]:
    for key, title in _MEASURES.items():
        base = [v for run in runs if (v := getattr(run.base, key, None)) is not None]
        tuned = {r.name: v for r in runs if (v := getattr(r.tuned, key, None)) is not None}
        if base or tuned:
            top = (min if key == "loss" else max)(tuned.values(), default=None)
            best = {name for name, value in tuned.items() if value == top}
            full_bar = max([*base, *tuned.values()]) if key == "loss" else 1
            has_winner = comparable and len(best) < len(tuned)
            if key == "loss" and any(run.on_training_rows for run in runs):
                title = "Loss"
            yield Measure(key, title, full_bar or 1, best if has_winner else set())


def _questions(runs: Sequence[RunFigures]) -> dict[tuple[str, str], dict[str, Sample]]:
    """By prompt and reference, the sample of each run that was asked."""
    questions: dict[tuple[str, str], dict[str, Sample]] = {}
    for run in runs:
        for sample in run.samples:
            questions.setdefault((sample.prompt, sample.reference), {})[run.name] = sample
    return questions


def _setting(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    return "default" if value is None else value if isinstance(value, str) else json.dumps(value)
