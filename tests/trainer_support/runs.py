"""Write a run file, run it in this process, and read what it left."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load

from tests.trainer_support.tiny import pairs, tiny_model, write_jsonl
from tuneup_trainer.cli.main import main
from tuneup_trainer.runtime.start import Start
from tuneup_trainer.spec import RunFile
from tuneup_trainer.storage import Store, open_store
from tuneup_trainer.training.ranks import Ranks
from tuneup_trainer.training.setup import get_ready


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


@dataclass
class Run:
    file: Path
    store: Store

    @property
    def folder(self):
        return Path(self.store.address)

    def train(self):
        return main(["train", str(self.file)])

    def finish(self):
        assert self.train() == 0, self.json("failure.json")
        return self

    def fail(self, code):
        """The failure that the run ends with."""
        assert self.train() == code
        assert not self.store.exists("result.json")
        return self.json("failure.json")

    def change(self, **changes):
        self.file.write_text(json.dumps(merged(json.loads(self.file.read_text()), changes)))
        return self

    def json(self, name):
        content = self.store.read(name)
        return content and json.loads(content)

    @property
    def result(self):
        return self.json("result.json")

    def lines(self, name):
        return [json.loads(line) for line in (self.store.read(name) or b"").splitlines()]

    @property
    def metrics(self):
        return self.lines("metrics.jsonl")

    @property
    def history(self):
        """The metrics that do not depend on the clock."""
        return [row | {"seconds": None} for row in self.metrics]

    @property
    def kept_log(self):
        """The text of each file, by its name."""
        return {name: self.store.read(name).decode() for name in self.store.list("logs/")}

    @property
    def saved_steps(self):
        return [saved["step"] for saved in (self.json("ledger.json") or {}).get("checkpoints", [])]

    @property
    def exported(self):
        """The content of each file in the folders of weights, by its name."""
        names = (
            name for each in ("adapter/", "model/", "merged/") for name in self.store.list(each)
        )
        return {name: self.store.read(name) for name in names}

    @property
    def adapter_bytes(self):
        return self.store.read("adapter/adapter_model.safetensors")

    @property
    def adapter(self):
        return load(self.adapter_bytes)

    def reopen(self):
        """Make a finished run look like one that was killed after its last checkpoint."""
        for name in ["result.json", *self.store.list("adapter/")]:
            self.store.delete(name)
        return self


def make_run(folder, rows=None, *, name="out", emulator=None, **changes):
    """A short fp32 run on a tiny Llama, with `changes` laid over it."""
    data = folder / "rows.jsonl"
    if rows is not None or not data.exists():
        write_jsonl(data, pairs() if rows is None else rows)
    run = {
        "model": changes.pop("model", None) or tiny_model(),
        "data": {"train": data.name},
        "lora": {"rank": 4},
        "train": {"max_steps": 3, "batch_size": 4, "learning_rate": 1e-2, "precision": "fp32"},
        "evaluate": {"samples": 0},
        "output": folder / name,
    }
    run = merged(run, changes)
    file = folder / f"{name}.json"
    file.write_text(json.dumps(run, default=str))
    return Run(file, open_store(str(run["output"]), emulator=emulator))


def ready_to_step(run):
    folder = run.file.parent
    start = Start(RunFile.parse(json.loads(run.file.read_text()), "test"), folder, folder)
    start.claim()
    ready = get_ready(start, Ranks.join(start.run.device))
    start.log.finish()  # Or it would go on copying the lines of every later test.
    torch.manual_seed(1)
    for name, parameter in ready.state.parameters.items():
        if "lora_B" in name:  # At zero, they would hide every gradient of A.
            torch.nn.init.normal_(parameter, std=0.05)
    ready.model.objective.train()
    return ready


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max(float((first[name] - second[name]).abs().max()) for name in first)
