"""Save a deployed stack as files, and put it back in a later sandbox without running tuneup.

A new sandbox has another certificate and port, and gives objects new ids. Those are replaced in
the state's text. All else stays as the release wrote it.
"""

import base64
import json
import os
from pathlib import Path

import requests

from sandbox.cluster import REGISTRY, STORAGE
from tests.support.images import push_stand_in, push_stand_in_dependencies
from tests.support.project import Project, kubectl, store
from tests.support.releases import copy_inputs, files_in
from tests.support.staged_data import NO_HUB, stage_reviews


def project_of(release, folder, vertex):
    """A new project with the release's stack file and local inputs, and an empty state."""
    stack = "v" + release.name.replace(".", "-")
    project = Project(folder, registry=f"{REGISTRY}/{stack}", stack=stack)
    project.environment |= NO_HUB | vertex.environment
    push_stand_in_dependencies(project.registry)
    stage_reviews()
    copy_inputs(release, folder)
    with project.stack_file.open("a") as file:
        file.write((release / "stack.yaml").read_text())
        file.write(f"  gcp:vertexAiCustomEndpoint: {vertex.endpoint}\n")
    return project


def save(project, vertex, release):
    exported = json.loads(project.cli("stack", "export"))
    del exported["deployment"]["secrets_providers"]  # the salt of this sandbox's passphrase
    for resource in exported["deployment"]["resources"]:
        for key in ["sourcePosition", "stackTrace"]:  # paths of the program, which no diff reads
            resource.pop(key, None)
    outside = {
        "google": {name: json.loads(text) for name, text in files_in(project.cloud).items()},
        "buckets": _bucket_contents(project, release),
    }
    marks = {value: mark for mark, value in _sandbox_values(vertex).items()}
    (release / "state.json").write_text(_replaced(json.dumps(exported, indent=1), marks) + "\n")
    (release / "cloud.json").write_text(json.dumps(outside, indent=1) + "\n")


def restore(project, vertex, release):
    outside = json.loads((release / "cloud.json").read_text())
    for name, record in outside["google"].items():
        (project.cloud / name).write_text(json.dumps(record))
    for bucket, objects in outside["buckets"].items():
        made = requests.post(f"{STORAGE}/storage/v1/b", json={"name": bucket}, timeout=30)
        made.raise_for_status()
        for name, kept in objects.items():
            content = (
                (release / kept["file"]).read_bytes() if "file" in kept else kept["text"].encode()
            )
            store(f"gs://{bucket}").write(name, content)

    state = _replaced((release / "state.json").read_text(), _sandbox_values(vertex))
    for index in range(len(_resources(state))):  # in turn, as a workload names an earlier image
        state = _replaced(state, _make_again(_resources(state)[index], vertex))
    (project.folder / "state.json").write_text(state)
    project.cli("stack", "import", "--file", "state.json")


def _bucket_contents(project, release):
    """Each bucket's objects. One that is also a file of the release is saved as its name."""
    files = {content: name for name, content in files_in(release).items()}

    def kept(content):
        return {"file": files[content]} if content in files else {"text": content.decode()}

    buckets = {x["name"]: store(f"gs://{x['name']}") for x in project.google_resources(":Bucket")}
    return {name: {n: kept(each.read(n)) for n in each.list()} for name, each in buckets.items()}


def _make_again(resource, vertex):
    """Create a resource of the saved state in this sandbox. Returns {saved id: new id}."""
    kind, inputs, outputs = resource["type"], resource.get("inputs"), resource.get("outputs")
    if kind.startswith("kubernetes:"):
        apply = ["apply", "--server-side", f"--field-manager={outputs['__fieldManager']}"]
        uid = kubectl(*apply, "-f=-", "-o=jsonpath={.metadata.uid}", stdin=json.dumps(inputs))
        return {outputs["metadata"]["uid"]: uid}
    if kind.endswith(":VertexJob"):
        parent = f"projects/{inputs['project']}/locations/{inputs['region']}"
        return {resource["id"]: vertex.plant(parent, inputs["request"])}
    if kind.endswith(":Image"):
        repository, _, digest = outputs["reference"].partition("@")
        return {digest: push_stand_in(repository, f"released-{inputs['variant']}")}
    return {}


def _sandbox_values(vertex):
    certificate = Path(os.environ["TUNEUP_SANDBOX"], "cluster.crt").read_bytes()
    return {
        "<cluster certificate>": base64.b64encode(certificate).decode(),
        "<vertex endpoint>": vertex.endpoint,
    }


def _resources(state):
    return json.loads(state)["deployment"]["resources"]


def _replaced(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
