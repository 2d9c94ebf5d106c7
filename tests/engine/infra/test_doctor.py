"""`tuneup doctor`, with the real Pulumi CLI, API server and registry. Google's APIs, its auth
plugin and the builders are stand-ins."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sandbox.cache import ROOT
from sandbox.cluster import API_SERVER
from tests.stand_ins.google_api import refusal, serving
from tests.support.controllers import crd_file
from tests.support.project import eventually, items, kubectl, needs_sandbox
from tests.support.stacks import RUN, settings, shipped
from tuneup.cli import app
from tuneup.cli.doctor import checks, cluster

pytestmark = needs_sandbox


@pytest.fixture
def programs(project, monkeypatch):
    """PATH has only Pulumi and `cat`, and the scripts that a test adds."""
    (folder := project.folder / "programs").mkdir()
    for name in ["pulumi", "kubectl", "cat"]:
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.chdir(project.folder)

    def install(name, script):
        (folder / name).unlink(missing_ok=True)
        if script:
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return install


@pytest.fixture
def doctor(project, programs):
    def doctor(config):
        """What is amiss, by check."""
        project.configure(config or {})
        words = ["doctor", "--json", *(["--stack", project.stack] if config else [])]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        amiss = [each for each in json.loads(done.stdout)["checks"] if each["verdict"] != "ok"]
        assert done.exit_code == any(each["verdict"] == "failed" for each in amiss)
        assert all(each["fix"] for each in amiss if each["verdict"] != "not checked")
        return {each["check"]: "{verdict}: {message} {fix}".format(**each) for each in amiss}

    return doctor


def google(method, path, query, body):
    name = path.rpartition("/")[2]
    if name == "acme-ml-new":
        return refusal(403, "Cloud Resource Manager API has not been used in project 42 before.")
    if name == "acme-ml-dev":
        return 200, {"lifecycleState": "ACTIVE"}
    if name not in ["training", "without-identity"]:
        return refusal(404, "Not found.")
    authority = Path(os.environ["TUNEUP_SANDBOX"], "cluster.crt").read_bytes()
    identity = {"workloadIdentityConfig": {"workloadPool": "acme-ml-dev.svc.id.goog"}}
    return 200, {
        "endpoint": API_SERVER,
        "masterAuth": {"clusterCaCertificate": base64.b64encode(authority).decode()},
        **(identity if name == "training" else {}),
    }


def test_pulumi_is_all_that_must_work_without_a_stack(doctor, programs):
    verdicts = {check: found.partition(":")[0] for check, found in doctor(None).items()}
    assert verdicts == {
        **dict.fromkeys(["credentials", "auth plugin", "builder"], "warning"),
        "cluster": "not checked",
    }
    programs("pulumi", '[ "$1" = version ] && echo v3.272.0')
    assert "Run `pulumi login`" in doctor(None)["state"]
    programs("pulumi", "echo v3.99.0")
    assert "older than 3.125" in doctor(None)["pulumi"]
    programs("pulumi", None)
    assert "is not on PATH" in doctor(None)["pulumi"]


def test_the_local_stack(doctor, programs, project, monkeypatch):
    config = shipped("local") | {"tuneup:runs": {"triage": RUN}}
    programs("docker", "exit 1")
    assert "`docker info` fails" in doctor(config)["builder"]
    programs("buildah", "exit 0")
    assert doctor(config) == {}
    assert "placeholder" in doctor(config | {"gcp:project": "CHANGE-ME"})["stack file"]

    config["tuneup:cluster"]["context"] = "kind-kind"
    config["tuneup:storage"]["emulator"]["url"] = "http://localhost:5001"  # which is the registry
    (empty := project.folder / "backend").mkdir()
    monkeypatch.setenv("PULUMI_BACKEND_URL", empty.as_uri())
    found = doctor(config)
    assert "Use tuneup-local" in found["cluster"]
    assert "fake-gcs-server" in found["emulator"]
    assert f"pulumi stack init {project.stack}" in found["state"]


def test_a_stack_on_gke_from_no_login_to_a_running_controller(
    doctor, programs, project, monkeypatch, request
):
    config = settings(image={"builder": "cloud_build"})
    with serving(google, project.folder) as (endpoint, environment):
        monkeypatch.setattr(checks, "_RESOURCE_MANAGER", endpoint)
        monkeypatch.setattr(cluster, "_GKE", endpoint)
        found = doctor(config)
        assert "gcloud auth application-default login" in found["credentials"]
        assert "gcloud components install" in found["auth plugin"]
        assert found["cluster"].startswith("not checked")

        monkeypatch.setenv(*environment.popitem())
        programs("gke-gcloud-auth-plugin", "echo No active account. >&2; exit 1")
        found = doctor(config | {"gcp:project": "acme-ml-new"})
        assert "cloudresourcemanager.googleapis.com --project 42" in found["project"]
        assert "No active account.). Run `gcloud auth login`" in found["auth plugin"]

        programs("gke-gcloud-auth-plugin", f"exec {ROOT}/tests/stand_ins/gke-gcloud-auth-plugin")
        assert doctor(config) == {}
        for name, fix in {"other": "clusters list", "without-identity": "--workload-pool"}.items():
            assert fix in doctor(config | {"tuneup:cluster": {"name": name}})["cluster"]
        assert doctor(config | {"tuneup:cluster": {"name": "other", "create": True}}) == {}

        config["tuneup:runs"]["reviews"]["compute"] = {"nodes": 2, "queue": "team"}
        found = doctor(config)
        assert "install.jobset" in found["jobset"]
        assert "kueue/releases" in found["kueue"]

        kubectl("apply", "--server-side", "-f", crd_file("jobset"))
        request.addfinalizer(lambda: kubectl("delete", "-f", crd_file("jobset")))
        eventually(lambda: "no Deployment" in doctor(config)["jobset"])
        kubectl("create", "deployment", "jobset-controller-manager", "--image=stand-in")
        request.addfinalizer(lambda: kubectl("delete", "deployment", "jobset-controller-manager"))
        assert "has no pod that is ready" in doctor(config)["jobset"]
        (pod,) = eventually(lambda: items("pods", "default", "-l=app=jobset-controller-manager"))
        ready = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", ready)
        eventually(lambda: "jobset" not in doctor(config), seconds=30)
