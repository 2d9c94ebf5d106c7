"""The stacks in `stacks/`, on the real engine and API server, with a stand-in for Google Cloud."""

import json

from tests.support import tofu
from tests.support.mocks import refusal_of
from tests.support.project import image_of, items, kubectl, needs_sandbox
from tests.support.stacks import SHIPPED, shipped

pytestmark = needs_sandbox
TOKEN = "hf_planted0secret0token0value0123456789"


def test_every_stack_is_covered():
    """The cluster tier runs `local`. The other examples are in the files named after them."""
    assert SHIPPED == [
        "bootstrap",
        "cluster",
        "dev",
        "kubeflow",
        "local",
        "prod",
        "storage-bench",
        "vertex",
    ]


def test_dev_goes_through_preview_up_up_and_destroy(plain_project, tmp_path):
    project = plain_project
    project.namespace = "training"
    kubectl("create", "namespace", "training")
    kubectl("label", "namespace", "training", "pod-security.kubernetes.io/enforce=restricted")
    project.configure(shipped("dev"))
    assert "is not a Secret in the namespace training" in refusal_of(project)
    kubectl(
        "create",
        "secret",
        "generic",
        "hf-secret",
        "-n=training",
        "--from-literal=HUGGING_FACE_TOKEN=x",
    )

    preview = project.preview()
    assert {("create", "Image"), ("create", "Job"), ("create", "Bucket")} <= preview.changes
    assert project.google_resources() == []

    project.up()
    outputs, job = project.outputs(), project.jobs()["gemma"]
    run = outputs["runs"]["gemma"]
    assert run["adapter"] == f"{run['output']}/adapter"
    assert job["metadata"]["name"].startswith(run["id"])
    assert image_of(job) == outputs["image"]
    assert outputs["image"].startswith(f"{project.registry}/trainer@sha256:")
    # The Job controller got a pod past the restricted Pod Security level.
    (pod,) = items("pods", "training")
    assert pod["spec"]["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-l4"}

    (account,) = project.google_resources(":Account")
    email = f"{account['accountId']}@acme-ml-dev.iam.gserviceaccount.com"
    name = pod["spec"]["serviceAccountName"]
    (kubernetes_account,) = items("serviceaccounts", "training", "-l=tuneup/run=gemma")
    assert kubernetes_account["metadata"]["name"] == name
    assert kubernetes_account["metadata"]["annotations"]["iam.gke.io/gcp-service-account"] == email
    assert project.google_resources(":IAMMember") == [
        {
            "serviceAccountId": f"projects/acme-ml-dev/serviceAccounts/{email}",
            "role": "roles/iam.workloadIdentityUser",
            "member": f"serviceAccount:acme-ml-dev.svc.id.goog[training/{name}]",
        }
    ]
    grants = project.google_resources(":BucketIAMMember")
    assert {(g["member"], g["role"], g["bucket"]) for g in grants} == {
        (f"serviceAccount:{email}", "roles/storage.objectViewer", "acme-reviews"),
        (f"serviceAccount:{email}", "roles/storage.objectUser", run["output"].split("/")[2]),
        (f"serviceAccount:{email}", "roles/storage.objectViewer", run["output"].split("/")[2]),
    }
    assert {pull["member"] for pull in project.google_resources(":RepositoryIamMember")} == {
        "serviceAccount:123456789012-compute@developer.gserviceaccount.com",
        "serviceAccount:gpu-nodes@acme-ml-dev.iam.gserviceaccount.com",
    }
    assert tofu.validate(project.google_resources(), tmp_path / "tofu") == []

    state = project.state()
    (waited_for,) = [r["dependencies"] for r in state if r["type"].endswith(":Job")]
    assert {r["urn"] for r in state if r["type"].lower().endswith("iammember")} <= set(waited_for)

    assert project.up().steps == []
    assert project.up("--refresh").steps == []

    project.destroy()
    assert items("jobs,pods", "training") == []
    assert {each["type"] for each in project.google_resources()} == {"gcp:storage/bucket:Bucket"}


def test_prod_uses_spot_and_direct_identity_and_protects_its_data(project, tmp_path):
    project.set_token(TOKEN)
    project.configure(shipped("prod"))
    logs = project.preview().raw + project.up().raw

    spec = project.jobs()["gemma"]["spec"]["template"]["spec"]
    assert spec["nodeSelector"]["cloud.google.com/gke-spot"] == "true"
    assert project.google_resources(":Account") == []
    principal = (
        "principal://iam.googleapis.com/projects/123456789012/locations/global/"
        "workloadIdentityPools/acme-ml-dev.svc.id.goog/"
        f"subject/ns/{project.namespace}/sa/{spec['serviceAccountName']}"
    )
    reader = "serviceAccount:serving@acme-ml-prod.iam.gserviceaccount.com"
    assert {(g["member"], g["role"]) for g in project.google_resources(":BucketIAMMember")} == {
        (principal, "roles/storage.objectViewer"),
        (principal, "roles/storage.objectUser"),
        (reader, "roles/storage.objectViewer"),
        (reader, "roles/storage.legacyBucketReader"),
    }
    buckets = project.google_resources(":Bucket")
    assert len(buckets) == 2
    for bucket in buckets:
        assert bucket["uniformBucketLevelAccess"] is True
        assert bucket["publicAccessPrevention"] == "enforced"
        deleting = [r for r in bucket["lifecycleRules"] if r["action"]["type"] == "Delete"]
        assert all(rule["condition"]["withState"] == "ARCHIVED" for rule in deleting)
        assert bucket["versioning"] == {"enabled": True}
        kept_for = 7 if bucket["name"].endswith("-results") else 30
        assert deleting[0]["condition"]["daysSinceNoncurrentTime"] == kept_for
        sooner = [rule["condition"]["matchesSuffixes"] for rule in deleting[1:]]
        assert all(ending.startswith("-start-") for endings in sooner for ending in endings)
    assert tofu.validate(project.google_resources(), tmp_path / "tofu") == []

    token = kubectl(
        "get",
        "secret/hf-token",
        "-n",
        project.namespace,
        "-o=go-template={{.data.HF_TOKEN|base64decode}}",
    )
    assert token == TOKEN
    assert TOKEN not in logs + json.dumps(project.state()) + project.stack_file.read_text()

    refused = project.destroy(fails=True)
    assert "protect" in refused.raw
    assert project.google_resources(":Bucket") == buckets


def test_tofu_validate_would_notice_a_bad_resource(tmp_path):
    account = {"type": "gcp:serviceaccount/account:Account", "inputs": {"accountId": "A"}}
    assert "account_id" in "".join(tofu.validate([account], tmp_path))
