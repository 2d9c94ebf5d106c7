"""The real JobSet, TFJob and Kueue controllers, for tests in the sandbox.

`./dev test` builds a controller when a chosen test file, its conftest or a module of `tests` that
they import uses this module, and one of them has the controller's name in quotes.
"""

import json
from dataclasses import dataclass

import yaml

from sandbox.controllers.files import crd_file
from sandbox.controllers.lifetime import running
from tests.support.project import eventually, kubectl

__all__ = ["brief_jobset_crd", "crd_file", "local_queue", "running"]

QUOTAS = {"cpu": "1000", "memory": "10Ti", "ephemeral-storage": "100Ti", "nvidia.com/gpu": "1000"}


@dataclass
class Queue:
    cluster_queue: str

    def release(self):
        patch = json.dumps({"spec": {"stopPolicy": "None"}})
        kubectl("patch", "clusterqueue", self.cluster_queue, "--type=merge", "-p", patch)


def local_queue(namespace, name, *, node_labels=None, held=False):
    """A roomy queue in an existing namespace. A held one admits nothing until it is released."""
    own = f"{namespace}.{name}"
    resources = [{"name": key, "nominalQuota": quota} for key, quota in QUOTAS.items()]
    group = {"coveredResources": list(QUOTAS), "flavors": [{"name": own, "resources": resources}]}
    cluster_queue = {
        "namespaceSelector": {},
        "resourceGroups": [group],
        "stopPolicy": "Hold" if held else "None",
    }
    for kind, metadata, spec in [
        ("ResourceFlavor", {"name": own}, {"nodeLabels": node_labels or {}}),
        ("ClusterQueue", {"name": own}, cluster_queue),
        ("LocalQueue", {"name": name, "namespace": namespace}, {"clusterQueue": own}),
    ]:
        head = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata}
        kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(head | {"spec": spec}))
    reason = '-o=jsonpath={.status.conditions[?(@.type=="Active")].reason}'
    wanted = "Stopped" if held else "Ready"
    eventually(lambda: kubectl("get", "clusterqueue", own, reason) == wanted)
    return Queue(own)


def brief_jobset_crd(folder):
    """A file of JobSet's CRD that takes any Job template, for tests of how it is installed.

    Pulumi spends seconds on that template's thousands of fields. As one text they cost little, and
    the CRD stays too large for anything but a server-side apply.
    """
    crd = yaml.load(crd_file("jobset").read_text(), yaml.CSafeLoader)
    (version,) = crd["spec"]["versions"]
    spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    job = spec["properties"]["replicatedJobs"]["items"]["properties"]
    job["template"] = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "description": json.dumps(job["template"]),
    }
    (file := folder / "jobset.yaml").write_text(json.dumps(crd))
    return file
