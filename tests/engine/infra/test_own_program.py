"""`tuneup.declare` in a team's own Pulumi program."""

import json

import pulumi
import pytest

import tuneup
from sandbox.cache import ROOT
from tests.support.project import items, needs_sandbox, store
from tests.support.stacks import settings
from tests.trainer_support.tiny import pairs, write_jsonl

pytestmark = needs_sandbox


def test_the_example_adds_its_runs_to_the_stack_files_and_passes_their_adapters_on(project):
    # A template of 200 kB fits in no stack file, and in no variable of a pod.
    example = (ROOT / "examples/own_program.py").read_text()
    program = example.replace('"data": {', '"data": {"chat_template": "x" * 200_000, ')
    (project.folder / "__main__.py").write_text(program)
    for language in ["en", "fr"]:
        write_jsonl(project.folder / f"reviews-{language}.jsonl", pairs(20))
    project.configure(settings())
    project.up()

    runs, state = project.outputs()["runs"], project.state()
    assert set(project.jobs()) == {"reviews", "reviews-en", "reviews-fr"}
    (declared,) = [r for r in state if r["type"].endswith(":ConfigMap")]
    namespace, name = declared["id"].split("/")
    (served,) = items("configmaps", namespace, f"--field-selector=metadata.name={name}")
    assert served["data"] == {each: runs[f"reviews-{each}"]["adapter"] for each in ["en", "fr"]}
    waited_for = {urn.rpartition("::")[2] for urn in declared["dependencies"] if ":Job::" in urn}
    assert waited_for == {"reviews-en", "reviews-fr"}
    (priority,) = [r["urn"] for r in state if r["type"].endswith(":PriorityClass")]
    accounts = [r for r in state if r["type"].endswith(":ServiceAccount")]
    assert [priority in account["dependencies"] for account in accounts] == [True] * 3

    (container,) = project.jobs()["reviews-en"]["spec"]["template"]["spec"]["containers"]
    (given,) = [each["value"] for each in container["env"] if each["name"] == "TUNEUP_RUN"]
    folder, _, name = given.rpartition("/")
    assert json.loads(store(folder).read(name))["data"]["chat_template"] == "x" * 200_000


def test_a_setting_that_is_not_a_plain_value_is_refused():
    with pytest.raises(pulumi.RunError, match="of type PosixPath"):
        tuneup.declare({"runs": {"reviews": {"data": {"train": ROOT}}}})
