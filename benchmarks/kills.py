"""Kill runs at random moments until they finish, and compare what they export with an unbroken run.

Each kill is SIGKILL or SIGTERM, to one of the run's processes. Half of the runs write to a folder
and half to a bucket, for which fake-gcs-server stands in. Two processes meet over gloo, as two
nodes do.

Run from the repository's root: ./dev bench kills [--kills N]
"""

import argparse
import collections
import itertools
import random
import shutil
import signal
import tempfile
import time
import uuid
from pathlib import Path

from tests.trainer_support.processes import Trainer, free_port, wait_until
from tests.trainer_support.runs import Run, make_run
from tests.trainer_support.servers import create_bucket, fake_gcs_server

RUN = {
    "id": "tiny",
    "lora": {"dropout": 0.1},
    "train": {"max_steps": 24},
    "checkpoint": {"every_steps": 3, "keep": 1},
    "export": {"merged": True},
}
MEETING_SECONDS = 2
"""A process whose peer died before they met waits for it, until its controller stops it."""


def start(run: Run, processes: int, server: str) -> list[Trainer]:
    storage = {"STORAGE_EMULATOR_HOST": f"http://{server}"}
    if processes == 1:
        return [Trainer(run, **storage)]
    group = {"WORLD_SIZE": processes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [Trainer(run, RANK=n, LOCAL_RANK=0, **group, **storage) for n in range(processes)]


def kill_one(trainers: list[Trainer], after: float, draw: random.Random) -> str | None:
    """The signal's name, or None if they had all ended by then."""
    moment = time.monotonic() + after
    wait_until(lambda: time.monotonic() >= moment or not any(each.alive for each in trainers))
    if not (living := [each for each in trainers if each.alive]):
        return None
    sent = draw.choice([signal.SIGKILL, signal.SIGTERM])
    draw.choice(living).send(sent).wait()
    moment = time.monotonic() + MEETING_SECONDS
    wait_until(lambda: time.monotonic() >= moment or not any(each.alive for each in trainers))
    for each in trainers:
        each.send(signal.SIGTERM).wait()
    return sent.name


def measure(kills: int, processes: int, server: str, scratch: Path) -> collections.Counter[str]:
    draw, counts = random.Random(processes), collections.Counter[str]()

    def new_run(number: int) -> Run:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        output: Path | str = folder / "out"
        if number % 2:  # A bucket of its own, as the emulator slows with a bucket's size.
            create_bucket(server, name := uuid.uuid4().hex)
            output = f"gs://{name}/run"
        return make_run(folder, emulator=server, output=output, **RUN)

    for _ in range(2):  # The first start also waits for the imports.
        unbroken, began = new_run(1), time.monotonic()
        for each in start(unbroken, processes, server):
            each.finish()
        seconds = time.monotonic() - began

    for number in itertools.count():
        if counts["SIGKILL"] + counts["SIGTERM"] >= kills:
            return counts
        run, saved = new_run(number), 0
        while not run.store.exists("result.json"):
            trainers, began, is_first = start(run, processes, server), time.monotonic(), not saved
            has_room = counts["SIGKILL"] + counts["SIGTERM"] < kills
            if sent := has_room and kill_one(trainers, draw.uniform(0, seconds), draw):
                counts[sent] += 1
            elif any(each.wait() for each in trainers):
                raise SystemExit(f"A start that was left alone failed:\n{trainers[0].log}")
            elif is_first:  # Kills must keep falling inside a run if the machine gets faster.
                seconds = time.monotonic() - began
            counts["lost checkpoints"] += max(run.saved_steps, default=0) < saved
            saved = max(run.saved_steps, default=0)
        counts["runs"] += 1
        is_same = (run.exported, run.history) == (unbroken.exported, unbroken.history)
        counts["runs that differ"] += not is_same
        shutil.rmtree(run.file.parent)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500, help="on one process, and again on two")
    kills, harmed = parser.parse_args().kills, False
    with tempfile.TemporaryDirectory() as scratch, fake_gcs_server() as server:
        for processes in (1, 2):
            counts = measure(kills, processes, server, Path(scratch))
            found = ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))
            print(f"Processes: {processes}, {found}", flush=True)
            harmed |= bool(counts["runs that differ"] or counts["lost checkpoints"])
    raise SystemExit(int(harmed))


if __name__ == "__main__":
    main()
