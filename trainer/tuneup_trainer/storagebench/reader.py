"""One rank of a benchmark, from start to finish."""

import hashlib
import json
import logging
from dataclasses import asdict

from tuneup_trainer.runtime.machine import number_from_environment, usual_patience
from tuneup_trainer.runtime.meeting import meet
from tuneup_trainer.runtime.placement import NodePlacement
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import BenchmarkFile, RankSummary, readable_size
from tuneup_trainer.storagebench.dataset import find_dataset, object_names, warnings_about
from tuneup_trainer.storagebench.generate import generate
from tuneup_trainer.storagebench.process import ReaderProcess
from tuneup_trainer.storagebench.results import Results
from tuneup_trainer.storagebench.schedule import tasks
from tuneup_trainer.storagebench.steps import take_steps

log = logging.getLogger(__name__)


def run(settings: BenchmarkFile, process: ReaderProcess) -> None:
    placement = _placement(settings)
    rank, ranks = placement.node_rank, placement.nodes
    patience = settings.storage.patience_seconds or usual_patience()
    results = Results(settings, rank, ranks, patience)
    if results.are_complete():
        log.info("Already measured: %s. To measure again, choose another output.", settings.output)
        return
    process.results = results

    barrier = None
    if settings.barrier and ranks > 1:
        from tuneup_trainer.storagebench.barrier import Barrier

        group = hashlib.sha256(json.dumps(results.settings, sort_keys=True).encode()).hexdigest()
        if not (meeting := meet(placement, group, results.are_complete)):
            return
        barrier = Barrier(meeting, rank, ranks, process)
    results.begin()
    dataset = find_dataset(settings, patience)
    _generate(settings, placement, patience)
    if barrier:
        barrier()  # Every object exists.
    dataset.touch()
    warnings = warnings_about(dataset, settings, ranks)
    for warning in warnings:
        log.warning("%s", warning)
    if barrier:
        barrier()  # The clocks start together.

    earlier_retries, rows = dataset.retries, process.scratch / "rows.csv"
    with rows.open("w", encoding="ascii", newline="") as file:
        done = take_steps(tasks(dataset.items, settings, rank, ranks), settings, file, barrier)
    if barrier:
        barrier.part()
    summary = RankSummary(
        rank=rank,
        ranks=ranks,
        settings=results.settings,
        retries=dataset.retries - earlier_retries,
        objects=len(dataset.items),
        object_bytes=dataset.size,
        warnings=warnings,
        **asdict(done),
    )
    results.store(rows, summary)
    rate = readable_size(done.sample_bytes / done.seconds)
    log.info("Rank %d of %d read %s/s. Results: %s", rank, ranks, rate, settings.output)


def _placement(settings: BenchmarkFile) -> NodePlacement:
    if settings.barrier:
        return NodePlacement.from_environment("cpu")
    # Independent readers need no coordinator.
    nodes = number_from_environment("TUNEUP_NODES", 1)
    if (rank := number_from_environment("TUNEUP_NODE_RANK", 0, least=0)) >= nodes:
        remedy = "count readers from 0, and set TUNEUP_NODES"
        raise BadInput.of("TUNEUP_NODE_RANK", rank, "is too high", remedy)
    return NodePlacement(processes=1, nodes=nodes, node_rank=rank)


def _generate(settings: BenchmarkFile, placement: NodePlacement, patience: float) -> None:
    if not settings.generate or not settings.generate_to:
        return
    names, rank = object_names(settings.generate), placement.node_rank
    generate(settings.generate, settings.generate_to, names[rank :: placement.nodes], patience)
    if not settings.barrier and placement.nodes > 1:
        # Make the others' objects too, as they may not start until this reader ends. Going
        # backwards repeats the least work of those that have started.
        generate(settings.generate, settings.generate_to, names[::-1], patience)
