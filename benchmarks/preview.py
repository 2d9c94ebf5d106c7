"""Seconds for a warm `pulumi preview`: `dev` against one bucket, and 200 runs against 20.

The engine, the Kubernetes provider and the API server are real. The Google provider, Cloud Storage,
Cloud Quotas and the model hub are stand-ins, so no figure holds a network's latency. The hub
serves Gemma's dimensions with SmolLM2's tokenizer, and asks for no token, so that the data is
tokenized. Each stack is previewed before its first `up`, or with --deployed after it.

Run from the repository's root: ./dev bench preview [--deployed]
"""

import argparse
import ctypes
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from sandbox.cluster import REGISTRY
from sandbox.cluster.outside import run_in_sandbox
from sandbox.local_stack import fetch_model
from tests.stand_ins.cloud_quotas import logged_in
from tests.support.images import push_stand_in_dependencies
from tests.support.project import Project, kubectl
from tests.support.stacks import shipped
from tests.support.staged_data import stage_reviews
from tests.trainer_support.hub import stand_in_hub
from tuneup.catalog.models import bundled_config

MODEL = "google/gemma-2-9b-it"
ONE_BUCKET = """import pulumi
import pulumi_gcp as gcp

gcp.storage.Bucket("results", name=f"acme-{pulumi.get_stack()}", location="US-CENTRAL1")
"""
PR_SET_CHILD_SUBREAPER = 36
RATIOS = [("dev", "one bucket"), ("200 runs", "20 runs")]


def model_files(tokenizer: Path) -> dict[str, bytes]:
    files = {path.name: path.read_bytes() for path in tokenizer.glob("tokenizer*.json")}
    config = json.dumps(bundled_config(MODEL)).encode()
    return files | {"config.json": config, "model.safetensors": bytes(8)}


def dev_with(runs: int) -> dict[str, object]:
    """A search over the learning rate."""
    config = shipped("dev")
    run = config["tuneup:runs"]["gemma"]
    rates = (run["train"] | {"learning_rate": (n + 1) / 1e6} for n in range(runs))
    return config | {"tuneup:runs": {f"r{n}": run | {"train": x} for n, x in enumerate(rates)}}


def make_projects(scratch: Path, hub: str) -> dict[str, Project]:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # see `measure`
    for name in ["HF_HUB_OFFLINE", "PYTHONDONTWRITEBYTECODE"]:  # or nothing would be warm
        os.environ.pop(name, None)
    registry = f"{REGISTRY}/preview-benchmark"
    push_stand_in_dependencies(registry)
    stage_reviews()
    kubectl("create", "namespace", "training")
    token = "--from-literal=HUGGING_FACE_TOKEN=stand-in"
    kubectl("create", "secret", "generic", "hf-secret", "-n=training", token)
    configs = {
        "one bucket": {"gcp:project": "acme-ml-dev"},
        "dev": shipped("dev"),
        "20 runs": dev_with(20),
        "200 runs": dev_with(200),
    }
    projects = {}
    for name, config in configs.items():
        projects[name] = project = Project(Path(tempfile.mkdtemp(dir=scratch)), registry=registry)
        project.configure(config)
        project.environment |= logged_in()
        project.environment |= {"HF_ENDPOINT": hub, "XDG_CACHE_HOME": str(scratch / "cache")}
    (projects["one bucket"].folder / "__main__.py").write_text(ONE_BUCKET)
    return projects


def measure(project: Project) -> tuple[float, float]:
    """Seconds by the clock, and of CPU in Pulumi and all that it starts."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    before = now()
    said = project.cli("preview")
    seconds = now()[0] - before[0]
    with suppress(ChildProcessError):
        while os.wait():  # the plugins, which Pulumi ends but does not wait for
            pass
    if "Not checked" in said:
        raise SystemExit(f"A preview that leaves out a check is not what was to be timed:\n{said}")
    return seconds, now()[1] - before[1]


def compare(projects: dict[str, Project], repeats: int) -> None:
    for name, project in projects.items():
        print(f"{name}, to warm it: {measure(project)[0]:.1f} s", flush=True)
    rounds = [{name: measure(each) for name, each in projects.items()} for _ in range(repeats)]
    medians = {}
    for name in projects:
        clock, cpu = zip(*(each[name] for each in rounds), strict=True)
        medians[name] = statistics.median(clock)
        spread = f"{min(clock):.2f} to {max(clock):.2f}"
        print(f"{name}: {medians[name]:.2f} s ({spread}), {statistics.median(cpu):.2f} s of CPU")
    for ours, other in RATIOS:
        print(f"{ours} against {other}: {medians[ours] / medians[other]:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--deployed", action="store_true", help="run `pulumi up` first")
    parser.add_argument("--tokenizer", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.tokenizer is None:  # Nothing can be downloaded inside the sandbox.
        inside = [
            sys.executable,
            "-m",
            __spec__.name,
            *sys.argv[1:],
            f"--tokenizer={fetch_model()}",
        ]
        sys.exit(run_in_sandbox(inside, node=False))
    with (
        tempfile.TemporaryDirectory() as scratch,
        stand_in_hub({MODEL: model_files(options.tokenizer)}) as hub,
    ):
        projects = make_projects(Path(scratch), hub)
        for project in projects.values() if options.deployed else []:
            project.up()
        compare(projects, options.repeats)


if __name__ == "__main__":
    main()
