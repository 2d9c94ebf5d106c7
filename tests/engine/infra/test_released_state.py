"""Upgrading tuneup disturbs no stack that an earlier release deployed."""

import json

import pytest

from tests.stand_ins.vertex_ai import FakeVertex
from tests.support import deployed
from tests.support.controllers import running
from tests.support.project import needs_sandbox
from tests.support.releases import each_release
from tuneup.views.plan import REPORT_FILE

pytestmark = [needs_sandbox, pytest.mark.slow]
# Making or changing one of these would start a run, or move it to another image or GPU.
OF_A_RUN = {"Job", "JobSet", "TFJob", "VertexJob", "OutputFolder", "ImagePin"}
OF_A_RUN |= {"ChosenGpu", "ChosenRun"}


@pytest.fixture(scope="module")
def vertex():
    with running("jobset", "tfjob"), FakeVertex() as vertex:
        yield vertex


@each_release
def test_a_new_trainer_in_another_clone_replaces_nothing(release, vertex, tmp_path):
    project = deployed.project_of(release, tmp_path, vertex)
    deployed.restore(project, vertex, release)
    ids = {name: run["id"] for name, run in project.outputs()["runs"].items()}
    project.edit_trainer()
    project.environment[REPORT_FILE] = str(tmp_path / "plan.json")

    for options in [[], ["--refresh"]]:
        preview = project.preview(*options)
        assert ("update", "Image") in preview.changes
        # A grant to list a bucket may go, once the one that takes its place is there.
        succeeded = [
            ("delete", kind, name.replace("/look/", "/list/"))
            for operation, kind, name in preview.steps
            if operation == "create" and "/look/" in name
        ]
        assert [
            (operation, kind, name)
            for operation, kind, name in set(preview.steps) - set(succeeded)
            if operation not in ("create", "update") or kind in OF_A_RUN
        ] == []
        results = f"acme-ml-dev-tuneup-{project.stack}-results"
        assert release.name != "0.1.0" or ("update", "Bucket", results) in preview.steps
        created = {step for step in preview.steps if step[:2] == ("create", "NetworkPolicy")}
        assert release.name != "0.1.0" or {name for *_, name in created} == {"jobset", "tfjob"}
        planned = json.loads((tmp_path / "plan.json").read_text())["runs"]
        assert {name: run["id"] for name, run in planned.items()} == ids
