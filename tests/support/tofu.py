"""Check recorded Google resources with the Terraform provider that pulumi-gcp is built on."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

TYPES = {
    "gcp:artifactregistry/repository:Repository": "google_artifact_registry_repository",
    "gcp:artifactregistry/repositoryIamMember:RepositoryIamMember": (
        "google_artifact_registry_repository_iam_member"
    ),
    "gcp:projects/service:Service": "google_project_service",
    "gcp:serviceaccount/account:Account": "google_service_account",
    "gcp:serviceaccount/iAMMember:IAMMember": "google_service_account_iam_member",
    "gcp:storage/bucket:Bucket": "google_storage_bucket",
    "gcp:storage/bucketIAMMember:BucketIAMMember": "google_storage_bucket_iam_member",
}
_PLURALS = {"lifecycle_rules": "lifecycle_rule"}
_MAPS = {"labels"}


def _terraform(value):
    if isinstance(value, list):
        return [_terraform(item) for item in value]
    if isinstance(value, str):
        return value.replace("${", "$${").replace("%{", "%%{")
    if not isinstance(value, dict):
        return value
    snake = {re.sub("([A-Z])", r"_\1", key).lower(): inner for key, inner in value.items()}
    return {_PLURALS.get(k, k): v if k in _MAPS else _terraform(v) for k, v in snake.items()}


def validate(resources, folder):
    """The provider's errors and warnings. Validation is offline."""
    document = {"terraform": {"required_providers": {"google": {"source": "hashicorp/google"}}}}
    for index, resource in enumerate(resources):
        kind = document.setdefault("resource", {}).setdefault(TYPES[resource["type"]], {})
        kind[f"r{index}"] = _terraform(resource["inputs"])
    folder.mkdir(exist_ok=True)
    (folder / "main.tf.json").write_text(json.dumps(document))
    plugin = next(Path(shutil.which("tofu")).parent.parent.rglob("terraform-provider-google*_v*"))
    overrides = f'dev_overrides {{ "hashicorp/google" = "{plugin.parent}" }}'
    (folder / "tofurc").write_text(f"provider_installation {{\n{overrides}\n}}\n")
    done = subprocess.run(
        ["tofu", "validate", "-json"],
        cwd=folder,
        env=os.environ | {"TF_CLI_CONFIG_FILE": str(folder / "tofurc")},
        capture_output=True,
        text=True,
    )
    found = [f"{d['summary']} {d['detail']}" for d in json.loads(done.stdout)["diagnostics"]]
    return [each for each in found if not each.startswith("Provider development overrides")]
