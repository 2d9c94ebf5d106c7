"""What each controller is made of, and how it is started."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox.cluster.services import Services

Document = dict[str, Any]


@dataclass(frozen=True)
class Controller:
    program: str
    module: str
    crds: str  # a pattern of files in the module
    webhooks: str  # a kustomization in the module
    admits: tuple[str, ...]  # the resources whose webhooks are kept
    port: int
    launch: Callable[[Services, int, Path], None]  # given the port and the certificate's folder
    faulty: Document  # an object that only a working webhook refuses


def _settings(version: str, port: int, certificates: Path) -> Document:
    return {
        "apiVersion": version,
        "kind": "Configuration",
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": str(certificates)},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
    }


def _launch_jobset(services: Services, port: int, certificates: Path) -> None:
    settings = _settings("config.jobset.x-k8s.io/v1alpha1", port, certificates)
    services.start("jobset", f"--config={services.write('jobset.json', settings)}")


def _launch_tfjob(services: Services, port: int, certificates: Path) -> None:
    services.start("training-operator", f"--port={port}", f"--cert-dir={certificates}")


def _launch_kueue(services: Services, port: int, certificates: Path) -> None:
    settings = _settings("config.kueue.x-k8s.io/v1beta2", port, certificates) | {
        "integrations": {
            "frameworks": ["batch/job", "jobset.x-k8s.io/jobset", "kubeflow.org/tfjob"]
        },
        "featureGates": {"VisibilityOnDemand": False},  # it would start a second API server
    }
    # Kueue wants a certificate at this fixed path even with metrics off, so it gets its own /etc.
    script = """
        mount --no-mtab -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics &&
        ln -s "$0" /etc/kueue/metrics/certs && exec "$@"
        """
    services.start(
        "kueue",
        f"--config={services.write('kueue.json', settings)}",
        through=["unshare", "--mount", "--propagation=slave", "sh", "-c", script, certificates],
    )


_POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "any", "image": "any"}]}}

CONTROLLERS = {
    "jobset": Controller(
        program="jobset",
        module="sigs.k8s.io/jobset",
        crds="config/components/crd/bases/*.yaml",
        webhooks="config/components/webhook",
        admits=("jobsets", "pods"),
        port=9441,
        launch=_launch_jobset,
        faulty={
            "apiVersion": "jobset.x-k8s.io/v1alpha2",
            "kind": "JobSet",
            "metadata": {"name": "x" * 63},
            "spec": {"replicatedJobs": [{"name": "any", "template": {"spec": {"template": _POD}}}]},
        },
    ),
    "tfjob": Controller(
        program="training-operator",
        module="github.com/kubeflow/training-operator",
        crds="manifests/base/crds/kubeflow.org_tfjobs.yaml",
        webhooks="manifests/base/webhook",
        admits=("tfjobs",),
        port=9442,
        launch=_launch_tfjob,
        faulty={
            "apiVersion": "kubeflow.org/v1",
            "kind": "TFJob",
            "metadata": {"name": "no-tensorflow-container"},
            "spec": {"tfReplicaSpecs": {"Worker": {"template": _POD}}},
        },
    ),
    "kueue": Controller(
        program="kueue",
        module="sigs.k8s.io/kueue",
        crds="config/components/crd/bases/*.yaml",
        webhooks="config/components/webhook",
        admits=("jobs", "jobsets", "tfjobs", "workloads", "clusterqueues", "resourceflavors"),
        port=9443,
        launch=_launch_kueue,
        faulty={
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "any", "labels": {"kueue.x-k8s.io/queue-name": "Not_A_Name"}},
            "spec": {"template": _POD},
        },
    ),
}
