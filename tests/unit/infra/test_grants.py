"""What globs and `readers` are granted, as a stand-in for IAM decides it."""

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.support.iam import GET, LIST, allows, extract
from tests.support.releases import each_release, files_in
from tests.support.stacks import COMMAND, settings
from tuneup.cli.review.permissions import on_bucket
from tuneup.plan.grants import to_read, to_read_models
from tuneup_trainer.data.locations import matches

NAMES = [
    *("a.jsonl", "a.jsonl.bak", "a.csv", "_a.jsonl", "/a.jsonl", "train.jsonl", "train-1.jsonl"),
    *("old-train-1.jsonl", "train/a.jsonl", "train/deep/a.jsonl", "retrain/a.jsonl"),
    *("hr/pay.csv", "hr/a.jsonl", "hr/train.jsonl", "hr/deep/train.jsonl", "hr/train/a.jsonl"),
    *("2025/a.jsonl", "2026/a.jsonl", "2026/05/a.jsonl", "2026.jsonl", "part-3.csv", "part-7.csv"),
]


def readable(granted, names=NAMES):
    return [name for name in names if allows(granted, GET, "lake", name)]


@pytest.mark.parametrize(
    "glob",
    [
        *("*.jsonl", "*", "train*.jsonl", "*train*.jsonl", "hr/*", "hr/*.jsonl", "[!_]*.jsonl"),
        *("*/train.jsonl", "*/*.jsonl", "20*/*.jsonl", "*/train/*.jsonl", "*/*/a.jsonl", "*/**"),
        *("**/*.jsonl", "**/train.jsonl", "**/train/**", "hr/**", "hr/**/train.jsonl"),
        *("part-[0-4].csv", "part-?.csv", "202[5-9]/*.jsonl", "*-[12].jsonl", "[a.jsonl"),
    ],
)
def test_a_glob_is_granted_what_it_matches_and_no_more(run_plan, glob):
    granted = run_plan(settings({"data": {"train": f"gs://lake/{glob}"}})).grants
    expected = [name for name in NAMES if matches(name, glob)]
    # `extract` cannot tell a folder with an empty name from none.
    assert [name for name in readable(granted) if name in expected or name[0] != "/"] == expected
    assert allows(granted, LIST, "lake")


def test_a_folder_with_an_empty_name_is_a_folder():
    assert readable(to_read(["gs://lake/*.jsonl"]), ["/a.jsonl", "/hr/a.jsonl"]) == []


PLAIN = [(text, text) for text in ["a", "b", "/", ".", "p", '"', "{", "]"]]
WILD = [("*", ""), ("*", "ab"), ("?", "b"), ("[ab]", "b"), ("[!a]", "."), ("[]*]", "*")]
FOLDERS = [("/**/", "/"), ("/**/", "/a/b/"), ("**", "a")]


@hypothesis_settings(deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*PLAIN, *WILD, *FOLDERS]), min_size=1, max_size=8))
def test_no_match_is_ever_refused(pieces):
    glob, name = map("".join, zip(*pieces, strict=True))
    if name and not name.endswith("/") and matches(name, glob):
        assert allows(to_read([f"gs://lake/{glob}"]), GET, "lake", name)


@pytest.mark.parametrize("count", [40, 100, 200])
def test_many_globs_keep_within_iams_limits(count):
    granted = to_read([f"gs://lake/{n}/[ab]*.jsonl" for n in range(count)])
    assert readable(granted, ["7/a.jsonl", "hr/a.jsonl"]) == ["7/a.jsonl"]


def test_a_commands_glob_takes_folders_only_if_it_ends_in_a_slash(run_plan):
    def reading(glob):
        return readable(run_plan(settings(runs={"reviews": COMMAND | {"reads": [glob]}})).grants)

    assert reading("gs://lake/*6*") == ["2026.jsonl"]
    assert reading("gs://lake/2*6/") == ["2026/a.jsonl", "2026/05/a.jsonl"]


def test_the_folder_of_a_model_or_a_benchmark_is_no_glob(plan):
    benchmarks = {"io": {"prefixes": ["gs://lake/v[1]"]}}
    for run in plan(settings({"model": "gs://lake/v[1]"}, benchmarks=benchmarks)).runs.values():
        assert readable(run.grants, ["v[1]/a", "v1/a", "v[1]"]) == ["v[1]/a"]


def test_a_review_shows_a_glob_as_it_was_written():
    _, grant = to_read(["gs://lake/*.jsonl"])
    assert [each.place for each in on_bucket("me", grant)] == ["gs://lake/*.jsonl"]


@each_release
@pytest.mark.parametrize("run", ["reviews-58107f84", "adapter-58107f84", "left-long-ago-0123abcd"])
def test_readers_get_models_and_scores_and_no_rows(release, run):
    files = {*files_in(release / "result"), *files_in(release / "checkpoint"), "failure.json"}
    files |= {"scores.json", "merged/model.safetensors", "model/config.json"}
    wanted = {x for x in files if x.startswith(("adapter/", "merged/", "model/", "scores.json"))}
    files |= {"checkpoints/adapter/a", "logs/scores.json", "scores.json.bak", "adapters/a"}
    granted = to_read_models("gs://lake/dev")
    assert {x for x in files if allows(granted, GET, "lake", f"dev/{run}/{x}")} == wanted
    others = [f"dev-2/{run}/adapter/a", f"dev-2/dev/{run}/adapter/a", f"dev/model/{run}/rows.csv"]
    assert readable(granted, [*others, "dev/uploads/0123/adapter/a", "dev/scores.json"]) == []


def test_the_stand_in_extracts_as_iam_is_documented_to():
    templates = {"/{x}/": "b", "b/{x}": "c/b/d", "{x}/b": "a", "c/{x}a": "", "z{x}": ""}
    assert {each: extract("a/b/c/b/d", each) for each in templates} == templates
