"""Input past a stated limit is refused, and input within one works however large it is."""

import json
import sys
from functools import partial

import pytest
from typer.testing import CliRunner

from tests.support.stacks import COMMAND, RUN, SMALL_MODEL, settings
from tuneup.cli import app
from tuneup.config.load import load
from tuneup.config.sources import from_file
from tuneup.config.values import LONGEST_VARIABLE
from tuneup.observe import local
from tuneup.pipeline import plan_and_check
from tuneup_trainer.spec import BadInput, read_document


def aliases(levels, width, first="x", form="[{}]"):
    lines = [f"a0: &a0 {first}"]
    for level in range(1, levels + 1):
        lines.append(f"a{level}: &a{level} " + form.format(", ".join([f"*a{level - 1}"] * width)))
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (aliases(9, 9), ":7: has aliases that stand for more than 200,000 values"),
        (aliases(9, 9, "{k: v}", "{{<<: [{}]}}"), "has aliases that stand for more"),
        (aliases(2, 40, "x" * 20_000), "or 16 MiB. Use fewer"),
        ("a: &self\n  b: *self", r":2: has the alias \*self inside its own anchor. Remove it"),
        ("a: &self {<<: *self}", "inside its own anchor"),
        (aliases(500, 1), "more than 64 levels deep"),
        ("[" * 500 + "]" * 500, "more than 64 levels deep"),
        ("#" * (5 << 20), "is larger than the 4 MiB"),
    ],
    ids=["lists", "merges", "texts", "itself", "merged itself", "deep", "deep JSON", "large"],
)
def test_a_file_that_stands_for_too_much_is_refused(tmp_path, text, words):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(BadInput, match=words):
        read_document(tmp_path / "run.yaml")


def test_aliases_as_people_use_them_work(tmp_path):
    shared = json.dumps({"train": {f"key{n}": n for n in range(30)}})
    runs = "".join(f"r{n}: {{<<: *shared, version: {n}}}\n" for n in range(2048))
    (tmp_path / "run.yaml").write_text(f"shared: &shared {shared}\n{runs}")
    assert read_document(tmp_path / "run.yaml")["r2047"] == json.loads(shared) | {"version": 2047}


def test_a_stack_has_a_limit_on_runs(stack_file):
    sweeps = {f"r{n}": RUN | {"sweep": {"train.seed": list(range(256))}} for n in range(9)}
    (fault,) = load(from_file(stack_file(settings(runs=sweeps)))).faults
    assert str(fault).startswith("tuneup:runs: makes 2,304 runs. Keep a stack to 2,048")


def lines_run_by(work):
    """A measure of work that, unlike its time, is the same on every machine."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("place", ["defaults", "one sweep"])
def test_the_work_of_refusing_a_typo_grows_no_faster_than_the_runs(stack_file, place):
    def refuse(count):
        typo, sweep = {"lora": {"rnak": 8}}, {"sweep": {"train.seed": list(range(count // 2))}}
        defaults, own = (typo, {}) if place == "defaults" else ({}, typo)
        config = settings(defaults=RUN | defaults, runs={"a": sweep | own, "b": sweep})
        with pytest.raises(BadInput, match="Did you mean rank") as raised:
            plan_and_check(from_file(stack_file(config)), offline=True)
        assert len(raised.value.faults) == 1

    refuse(2)  # The first time also fills caches.
    least, some, many = (lines_run_by(partial(refuse, count)) for count in (2, 64, 512))
    assert (many - least) / 510 <= 1.02 * (some - least) / 62


def test_a_fault_unsettles_only_the_keys_in_its_own_section(stack_file):
    runs = {"a": RUN | {"train": {"epocs": 1}}, "a-2": RUN}
    loaded = load(from_file(stack_file(settings(runs=runs))))
    ends = ["a.train", "a.train.seed", "a.train[0]", "a.training", "a-2.train", "a"]
    assert [loaded.is_sound(f"tuneup:runs.{end}") for end in ends] == [False] * 3 + [True] * 3


def test_a_folder_has_a_limit_on_files(run_plan, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "MOST_LOCAL_FILES", 2)
    monkeypatch.delattr(local, "_suffix")  # No file is looked into.
    for number in range(3):
        (tmp_path / f"{number}.jsonl").touch()
    with pytest.raises(BadInput, match="names 3 files, and at most 2 are uploaded"):
        run_plan(settings({"data": {"train": "*.jsonl"}}))


def test_a_run_is_uploaded_as_a_file_only_once_no_variable_can_hold_it(run_plan):
    def with_template(size):
        data = RUN["data"] | {"chat_template": "x" * size}
        run = run_plan(settings(SMALL_MODEL | {"data": data}))
        return run, f"TUNEUP_RUN={run.workload.environment['TUNEUP_RUN']}"

    room = LONGEST_VARIABLE - len(with_template(1)[1]) + 1
    run, variable = with_template(room)
    assert (run.document, len(variable)) == (None, 128 * 1024 - 1)

    run, variable = with_template(room + 1)
    assert variable.endswith(f"/uploads/{run.document.digest}/run.json")
    assert json.loads(run.document.text)["data"]["chat_template"] == "x" * (room + 1)
    assert any(run.document.digest in grant.condition for grant in run.grants)


@pytest.mark.parametrize("given", [{"env": {"TEXT": "é" * 70_000}}, {"args": ["x" * 140_000]}])
def test_a_command_that_linux_would_not_start_is_refused(run_plan, given):
    with pytest.raises(BadInput, match=r"of 140,00. bytes, and Linux allows 128 KiB"):
        run_plan(settings(runs={"reviews": COMMAND | given}))


@pytest.mark.parametrize(("size", "code"), [(125_000, 0), (200_000, 2)])
def test_plan_refuses_settings_with_which_pulumi_could_not_start(stack_file, size, code):
    run = SMALL_MODEL | {"data": RUN["data"] | {"chat_template": "x" * size}}
    done = CliRunner().invoke(app, ["plan", "--offline", "--file", str(stack_file(settings(run)))])
    assert (done.exit_code, "over 128 KiB" in done.stderr) == (code, bool(code))
