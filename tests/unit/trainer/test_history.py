"""What a checkpoint and `metrics.jsonl` cost, and that between them no row is lost."""

import json
import random

import pytest

from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.folder import FolderStore
from tuneup_trainer.storage.output import Output
from tuneup_trainer.training.history import History


class Counting(FolderStore):
    """Counts the bytes that are sent, and fails while `is_down`."""

    sent, is_down = 0, False

    def put(self, name, source, **options):
        self._send(len(source.getvalue()))
        super().put(name, source, **options)

    def append(self, name, data, size):
        self._send(len(data))
        super().append(name, data, size)

    def _send(self, size):
        if self.is_down:
            raise StorageError("Down.")
        self.sent += size


@pytest.fixture
def output(tmp_path):
    output = Output(Counting(tmp_path))
    output.claim()
    return output


def take_steps(history, count):
    for step in range(history.totals.steps + 1, history.totals.steps + count + 1):
        history.add({"step": step, "tokens": 3, "seconds": 0.5})


def resumed(checkpoint):
    history = History()
    history.restore(*checkpoint)
    return history


def stored_steps(output):
    return [json.loads(line)["step"] for line in output.store.read("metrics.jsonl").splitlines()]


def test_the_cost_of_saving_does_not_grow_with_the_steps_behind_it(output):
    history, costs = History(), []
    for behind in (10_000, 80_000):
        take_steps(history, behind)
        history.publish(output)
        history = resumed((history.unpublished(), history.totals))
        history.read_earlier_rows(output)
        output.store.sent = 0
        take_steps(history, 100)
        in_a_checkpoint = "".join(history.unpublished())
        history.publish(output)
        costs.append((len(in_a_checkpoint), output.store.sent))
    assert costs == [(4500, 4500)] * 2
    assert stored_steps(output) == list(range(1, 90_201))
    assert (history.totals.tokens, history.totals.seconds) == (270_600, 45_100)


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_outages_and_kills_loses_or_repeats_a_row(output, seed):
    draw, history, checkpoint = random.Random(seed), History(), ([], None)
    for _ in range(40):
        output.store.is_down = draw.random() < 0.3
        match draw.choice(["step", "step", "save", "publish", "publish", "kill"]):
            case "step":
                take_steps(history, draw.randint(1, 3))
            case "save":
                checkpoint = history.unpublished(), history.totals
            case "kill":
                if output.store.exists("metrics.jsonl") and draw.random() < 0.3:
                    with (output.store.root / "metrics.jsonl").open("a") as file:
                        file.write('{"step": 99')  # in the middle of an append
                history = resumed(checkpoint)
            case "publish" if not output.store.is_down:
                history.publish(output)
            case "publish":
                take_steps(history, 1)
                with pytest.raises(StorageError):
                    history.publish(output)
    output.store.is_down = False
    take_steps(history, 1)
    history.publish(output)
    assert stored_steps(output) == list(range(1, history.totals.steps + 1))
