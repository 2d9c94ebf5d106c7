"""Run several processes under torchrun, and keep the exit code that it would turn into 1."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuneup_trainer.runtime.endings import INTERRUPTED
from tuneup_trainer.runtime.machine import number_from_environment, threads_per_process
from tuneup_trainer.runtime.process import SHARED_SCRATCH
from tuneup_trainer.spec import EXIT_INTERRUPTED, BadInput, RunFailure


@dataclass(frozen=True)
class Placement:
    processes: int
    """On this node."""
    nodes: int = 1
    node_rank: int = 0
    coordinator: str = ""
    """Node 0, as host:port."""

    @classmethod
    def from_environment(cls, device: str) -> "Placement":
        processes = number_from_environment("TUNEUP_PROCESSES", 0)
        if not processes and device != "cpu":
            import torch

            processes = torch.cuda.device_count()
        placement = cls(
            processes or 1,
            number_from_environment("TUNEUP_NODES", 1),
            number_from_environment("TUNEUP_NODE_RANK", 0, least=0),
            os.environ.get("TUNEUP_COORDINATOR", ""),
        )
        if placement.nodes > 1 and not placement.coordinator.rpartition(":")[2].isdecimal():
            remedy = "set it to node 0's HOST:PORT on every node"
            raise BadInput.of("TUNEUP_COORDINATOR", placement.coordinator, "has no port", remedy)
        if placement.node_rank >= placement.nodes:
            remedy = "count nodes from 0, and set TUNEUP_NODES"
            raise BadInput.of("TUNEUP_NODE_RANK", placement.node_rank, "is too high", remedy)
        return placement

    @property
    def is_alone(self) -> bool:
        return self.processes * self.nodes == 1


def launch(placement: Placement, arguments: Sequence[str], scratch: Path) -> RunFailure | None:
    """Run this node's workers to their end, and return why they failed, if they did."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    options = [f"--nnodes={placement.nodes}", f"--nproc-per-node={placement.processes}"]
    if placement.nodes == 1:
        options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    else:
        options += [
            f"--node-rank={placement.node_rank}",
            f"--rdzv-endpoint={placement.coordinator}",
        ]
    options += [f"--log-dir={scratch / 'torchrun'}", "--module", "tuneup_trainer", *arguments]
    os.environ[SHARED_SCRATCH] = str(scratch)
    os.environ["OMP_NUM_THREADS"] = str(threads_per_process(placement.processes))
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    try:
        torchrun.run(torchrun.parse_args(options))
    except SignalException:
        return _most_telling(_endings(scratch)) or INTERRUPTED
    except ChildFailedError as error:
        endings = _endings(scratch)
        failure = _most_telling(endings)
        if failure or len(endings) == placement.processes:
            return failure or INTERRUPTED
        # A worker died without a word. Its peers report an interruption, but it may recur.
        rank, death = error.get_first_failure()
        how = death.signal_name() if death.exitcode < 0 else f"exit code {death.exitcode}"
        hint = ", perhaps for lack of memory" if how == "SIGKILL" else ""
        return RunFailure(cause="crash", message=f"Process {rank} ended with {how}{hint}.")
    return None


def _endings(scratch: Path) -> list[RunFailure | None]:
    contents = [path.read_bytes() for path in sorted(scratch.glob("ending-*.json"))]
    return [RunFailure.model_validate_json(content) if content else None for content in contents]


def _most_telling(endings: list[RunFailure | None]) -> RunFailure | None:
    """One worker's failure interrupts the rest, so look past the interruptions."""
    failures = [e for e in endings if e and e.exit_code != EXIT_INTERRUPTED]
    return max(failures, key=lambda failure: failure.exit_code, default=None)
