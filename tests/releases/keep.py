"""Keep what this release writes, for later releases to be tested against.

Run: ./dev run python -m tests.releases.keep
"""

import os
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from sandbox.cache import CACHE, ROOT
from sandbox.cluster.outside import obstacle, run_in_sandbox
from tests.support.releases import FOLDER, VERSION, files_in

RECIPE = """\
model: ./model
data: {train: rows.jsonl}
lora: {rank: 4, dropout: 0} # dropout's random numbers differ between machines
train:
  max_steps: 20
  batch_size: 4
  learning_rate: 0.02
  precision: fp32
  best: {by: loss, every_steps: 4}
evaluate: {samples: 1, max_new_tokens: 8, exact_match: true}
checkpoint: {keep: 1}
device: cpu
"""
PREEMPTED_IN_STEP = 5


def main():
    kept = FOLDER / VERSION
    if kept.exists():
        sys.exit(f"{kept.relative_to(ROOT)} exists. Raise the version in pyproject.toml first.")
    if "TUNEUP_SANDBOX" not in os.environ:
        if reason := obstacle(node=False):
            sys.exit(f"Nothing was kept, because {reason}.")
        again = [sys.executable, "-m", __spec__.name]
        sys.exit(run_in_sandbox(again, node=False, controllers=["jobset", "tfjob"]))

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        # Stored files name this folder. It is the sandbox's own, so to later readers it has moved.
        release = Path("/dev/shm", VERSION)
        train(release)
        deploy(release, scratch / "project")
        refuse_local_paths(release, [scratch, ROOT, CACHE])
        shutil.copytree(release, kept)
    size = sum(map(len, files_in(kept).values()))
    print(f"Wrote {kept.relative_to(ROOT)} ({size // 1000} kB). Commit it.")


def train(release):
    """One recipe twice: `result` to its end, and `checkpoint` until it is preempted."""
    from tests.trainer_support.processes import Trainer, stall_in_step, wait_until
    from tests.trainer_support.runs import Run
    from tests.trainer_support.tiny import pairs, save_tiny_model, write_jsonl

    small = {"hidden_size": 16, "intermediate_size": 32, "tie_word_embeddings": False}
    save_tiny_model(release / "model", **small)
    write_jsonl(release / "rows.jsonl", pairs())

    def start(name, prepare=None):
        file = release / f"{name}.yaml"
        file.write_text(f"{RECIPE}output: {name}\n")
        beside = Run(release.parent / file.name, None)  # where its scratch folder goes
        return Trainer(beside, arguments=["train", str(file)], prepare=prepare)

    start("result").finish()
    stalled = release.parent / "stalled"
    trainer = start("checkpoint", partial(stall_in_step, PREEMPTED_IN_STEP, stalled))
    wait_until(stalled.exists, while_alive=trainer)
    assert trainer.send(signal.SIGTERM).wait() == 128 + signal.SIGTERM, trainer.log


def deploy(release, folder):
    from tests.stand_ins.vertex_ai import FakeVertex
    from tests.support import deployed
    from tests.support.project import kubectl, store

    shutil.copy(FOLDER / "stack.yaml", release)
    with FakeVertex() as vertex:
        project = deployed.project_of(release, folder, vertex)
        project.up()
        # No pod starts here, so the result is put in its place. Then its Job is cleaned up.
        runs = project.outputs()["runs"]
        for run in [name for name in runs if name.startswith(("finished", "sweep"))]:
            for name, content in files_in(release / "result").items():
                store(runs[run]["output"]).write(name, content)
            kubectl("delete", "jobs", "-n", project.namespace, f"-l=tuneup/run={run}")
        pinned = runs["finished"]["id"]
        served = f"  tuneup:releases: {{support: {{from: {pinned}, serve: {{gpu: l4}}}}}}\n"
        for file in (release / "stack.yaml", project.stack_file):
            file.write_text(file.read_text().replace("  tuneup:runs:", f"{served}  tuneup:runs:"))
        project.up("--refresh")
        deployed.save(project, vertex, release)


def refuse_local_paths(release, paths):
    for name, content in files_in(release).items():
        for path in paths:
            if bytes(path) in content:
                sys.exit(f"Nothing was kept, because {name} holds the path {path}.")


if __name__ == "__main__":
    main()
