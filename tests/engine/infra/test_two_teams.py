"""Two projects of one name, with separate state, in one Google project."""

import json
import re

import pytest

from tests.support.mocks import refusal_of
from tests.support.project import needs_sandbox, store
from tests.support.quick_project import QuickProject
from tests.support.stacks import GKE

pytestmark = needs_sandbox

KEEP = {key: GKE[key] for key in ["gcp:project", "gcp:region"]}
DELETE = KEEP | {"tuneup:storage": {"on_destroy": "delete"}}


@pytest.fixture
def other(project, tmp_path_factory):
    folder, state = tmp_path_factory.mktemp("other"), tmp_path_factory.mktemp("state")
    other = QuickProject(
        folder, registry=project.registry, stack=project.stack, cloud=project.cloud
    )
    other.environment |= project.environment | {"PULUMI_BACKEND_URL": state.as_uri()}
    other.create_stack()
    return other


def results_of(project):
    return store(f"gs://acme-ml-dev-{project.namespace}-results/{project.namespace}")


def imported(operation):
    return [name for step, _, name in operation.steps if step == "import"]


def test_a_bucket_is_adopted_only_when_it_was_left_or_is_taken_over(project, other):
    project.configure(DELETE)
    project.up()
    results_of(project).write("run/result.json", b"theirs")

    other.configure(DELETE)
    refused = other.up(fails=True)
    assert f'tuneup:name = "{project.namespace}": is also the name of a stack' in refused.messages
    assert refused.changes <= {("create", "Stack")}

    token = re.search(r"tuneup:take_over (\S+)`", refused.messages)[1]
    other.configure(KEEP | {"tuneup:take_over": token})
    assert len(imported(other.up())) == 2
    assert "Another stack has taken over" in project.destroy(fails=True).messages
    project.configure(DELETE | {"tuneup:take_over": token})
    assert "tuneup:name = " in refusal_of(project)

    other.destroy()
    project.configure(KEEP)
    project.up()
    assert project.up().steps == []
    assert results_of(project).read("run/result.json") == b"theirs"
    other.configure(KEEP)
    assert "tuneup:name = " in refusal_of(other)


def test_a_bucket_whose_mark_names_no_owner_is_adopted_once_its_stack_has_gone(project, other):
    def as_0_1_0_made_them():
        for file in project.cloud.glob("Bucket-*"):
            bucket = json.loads(file.read_text())
            bucket["inputs"] |= {"versioning": {"enabled": False}, "lifecycleRules": []}
            file.write_text(json.dumps(bucket))
            store(f"gs://{bucket['inputs']['name']}/{project.namespace}").write(
                "created-by-this-stack.json", b'{"location": "US-CENTRAL1", "kept": true}'
            )

    for each in (project, other):
        each.configure(KEEP)
    project.up()
    as_0_1_0_made_them()
    assert "tuneup:name = " in refusal_of(other)

    project.destroy()
    as_0_1_0_made_them()
    adopting = other.up()
    assert len(imported(adopting)) == 2
    assert "Run `pulumi up` once more" in adopting.messages
    assert other.up().changes == {("update", "Bucket")}
    assert [bucket["versioning"] for bucket in other.google_resources(":Bucket")] == [
        {"enabled": True}
    ] * 2
