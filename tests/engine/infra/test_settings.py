"""The command line reads a project's files as the real Pulumi CLI does."""

import json

import yaml

from tests.support.project import needs_sandbox
from tuneup.config import environment
from tuneup.config.sources import from_file, tidied

pytestmark = needs_sandbox

IN_PROJECT = {
    "tuneup:defaults": {"value": {"compute": {"spot": True}, "lora": {"rank": 4}}},
    "tuneup:defaults.train.seed": 7,
    "tuneup:cluster.name": "ours",
    "tuneup:cluster.kind": "kubeconfig",
    "tuneup:storage.cache_models": True,
    "tuneup:readers": ["user:a@acme.example"],
    "tuneup:waive": ["cost"],
}
IN_STACK = """
config:
  tuneup:defaults: {compute.gpu: H100}
  tuneup:cluster: {kind: GKE}
  tuneup:readers:
  tuneup:namespace.name: ml
  tuneup:config:enable_apis: false
  tuneup:max_cost: $1,000
  tuneup:registry: '{"name": "images"}'
  tuneup:runs:
    a:
      train.max_length: 4,096
"""


def test_the_files_give_what_pulumi_gives(plain_project):
    project = plain_project
    file = project.folder / "Pulumi.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"config": IN_PROJECT}))
    project.stack_file.write_text(project.stack_file.read_text() + IN_STACK)
    project.set_token("not-a-real-one")

    listed = environment.opened(project.stack, project.stack_file, project.folder)
    assert listed.pop("tuneup:hf_token") == {"secure": ""}
    theirs = {
        k: json.loads(x) if x.startswith(("{", "[")) else x or None for k, x in listed.items()
    }
    ours = from_file(project.stack_file)
    assert (ours.values, ours.secret_keys) == (tidied(theirs), {"tuneup:hf_token"})
    assert ours.values["tuneup:defaults"] == {"compute": {"gpu": "H100"}, "train": {"seed": 7}}
