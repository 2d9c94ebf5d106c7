"""A GKE stack on the real engine and cluster, with the stand-in for Google Cloud."""

import json
import os

import pytest

from sandbox.cluster import NODE, REGISTRY
from sandbox.local_stack import stage
from tests.support.project import items, kubectl, store
from tests.support.quick_project import QuickProject
from tests.support.stacks import GKE


class Scene(QuickProject):
    def __init__(self, folder, model):
        # Imported late, or the pytest that only hands out the tests would load torch too.
        from tests.trainer_support.tiny import pairs, write_jsonl

        super().__init__(folder, registry=f"{REGISTRY}/tuneup")
        self.model = model
        write_jsonl(folder / "rows.jsonl", pairs(40))

    def run(self, *, compute=None, pod=None, **changes):
        """A tiny run that asks for a GPU, as a real one does."""
        recipe = {
            "model": self.model,
            "data": {"train": "rows.jsonl"},
            "train": {"max_steps": 4, "batch_size": 2},
            "evaluate": {"samples": 0},
        }
        run = recipe | self.placed({"cpu": 0.5, "memory": "2Gi"} | (compute or {}), pod) | changes
        # In bf16, a CPU compiles kernels for each new shape, which takes longer than a tiny step.
        return run | {"train": {"precision": "fp32"} | run["train"]}

    def placed(self, compute=None, pod=None, storage="http://fake-gcs:4443"):
        """Small enough for several on the sandbox's one node, and pointed at its emulator."""
        environment = [
            {"name": "STORAGE_EMULATOR_HOST", "value": storage},
            {"name": "OMP_NUM_THREADS", "value": "1"},
        ]
        return {
            "compute": {"cpu": 0.1, "memory": "1Gi", "disk": "1Gi"} | (compute or {}),
            "pod": {
                "spec": {"containers": [{"name": "trainer", "env": environment}]} | (pod or {})
            },
        }

    def pods(self, run):
        found = items("pods", self.namespace, f"-l=tuneup/run={run}")
        return sorted(found, key=lambda pod: pod["metadata"]["name"])

    def output_of(self, run):
        return store(self.outputs()["runs"][run]["output"])

    def declare(self, runs, image=None, **keys):
        # No device is behind the node's GPUs, so the runs are told to train on CPU.
        ours = {"variant": "cpu", "base": os.environ["TUNEUP_SANDBOX_BASE"], "builder": "buildah"}
        keys |= {"image": ours | (image or {}), "runs": runs}
        self.configure(GKE | {f"tuneup:{key}": value for key, value in keys.items()})


def _offer_gpus(accelerator):
    labels = [f"cloud.google.com/gke-accelerator={accelerator}", "cloud.google.com/gke-spot=true"]
    kubectl("label", "node", NODE, "--overwrite", *labels)
    status = {"status": {"capacity": {"nvidia.com/gpu": "8"}}}
    kubectl("patch", "node", NODE, "--subresource=status", "--type=merge", "-p", json.dumps(status))


@pytest.fixture
def offer_gpus():
    yield _offer_gpus
    _offer_gpus("nvidia-l4")


@pytest.fixture(scope="session")
def model():
    from tests.trainer_support.tiny import tiny_model  # late, as in Scene

    _offer_gpus("nvidia-l4")
    return stage(tiny_model(), "gs://models/tiny")


@pytest.fixture(scope="module")
def new_scene(tmp_path_factory, model):
    scenes = []

    def make():
        scenes.append(Scene(tmp_path_factory.mktemp("project"), model))
        return scenes[-1]

    yield make
    for scene in scenes:  # to free the cores
        kubectl("delete", "namespace", scene.namespace, "--ignore-not-found", "--wait=false")
