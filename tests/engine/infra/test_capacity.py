"""Nodes, quota and cost, from the look-ups of stand-ins for Google Cloud."""

import json

import pytest

from tests.stand_ins import cloud_quotas
from tests.support.mocks import refusal_of
from tests.support.project import needs_sandbox
from tests.support.stacks import RUN, settings
from tuneup.views.plan import REPORT_FILE

pytestmark = [needs_sandbox, pytest.mark.slow]


def test_a_run_with_no_room_no_quota_or_no_budget_is_refused(project):
    runs = {
        "wide": RUN | {"compute": {"nodes": 2}, "max_cost": 5},
        "vertex": RUN | {"compute": {"backend": "vertex"}},
        "roomy": RUN,
    }
    cluster = {"name": "cramped", "location": "us-central1"}
    project.configure(settings(runs=runs, cluster=cluster) | {"gcp:region": "us-west4"})
    report = project.folder / "report.json"
    project.environment |= cloud_quotas.logged_in() | {REPORT_FILE: str(report)}
    messages = refusal_of(project)
    for expected in [
        "wide.compute.nodes = 2: needs room for 2 such pods, and the cluster can hold 1",
        "CustomModelTrainingL4GPUsPerProjectPerRegion in us-west4, whose limit is 0",
        "wide.max_cost = 5.0: is less than the $40.97",
    ]:
        assert expected in messages
    checks = json.loads(report.read_text())["checks"]
    verdicts = {each["check"]: each["verdict"] for each in checks if each["run"] == "roomy"}
    assert [verdicts[name] for name in ["nodes", "quota", "cost"]] == ["passed"] * 3
