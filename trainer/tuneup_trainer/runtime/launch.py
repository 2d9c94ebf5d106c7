"""Run this node's share of a group, and decide how the node ends."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tuneup_trainer.runtime.endings import INTERRUPTED, LOST_PEER, most_telling
from tuneup_trainer.runtime.machine import number_from_environment
from tuneup_trainer.runtime.meeting import meet
from tuneup_trainer.runtime.peers import Peers
from tuneup_trainer.runtime.placement import NodePlacement
from tuneup_trainer.runtime.process import GRACE_SECONDS, Process
from tuneup_trainer.runtime.start import Start
from tuneup_trainer.runtime.workers import Workers
from tuneup_trainer.spec import EXIT_BAD_INPUT, EXIT_FINAL, EXIT_INTERRUPTED, BadInput, RunFailure

_TICK = 0.05


def launch(
    placement: NodePlacement, arguments: Sequence[str], start: Start, process: Process
) -> RunFailure | None:
    """Run this node's workers to their end, and return why they failed, if they did."""
    linger = number_from_environment("TUNEUP_LINGER_SECONDS", 0, least=0)
    with suppress(BadInput):  # The leader refuses another run's output, and tells every node.
        start.keep_log(placement.node_rank)
    meeting = None
    if placement.nodes > 1 and not (
        meeting := meet(placement, start.recipe_hash, start.is_finished)
    ):
        return None
    peers = meeting.peers if meeting else Peers({})
    process.workers_running = True
    workers = Workers(placement, meeting, arguments, process.scratch)
    while not (workers.wait(_TICK) or process.signalled.is_set() or peers.failures):
        pass
    # Tell the peers first, as stopping takes time. Node 0 passes the news on to the other nodes.
    if process.signalled.is_set() or peers.one_has_gone:
        peers.tell(INTERRUPTED)
    elif peers.failures:
        peers.tell(LOST_PEER)
    workers.stop()
    start.take_over_from_worker()
    ending = workers.ending()
    if not meeting:
        return ending

    ending = _agree(_own_ending(ending, peers, process), placement, peers, start, process)
    if not ending or ending.exit_code != EXIT_INTERRUPTED or process.signalled.is_set():
        return ending
    if start.is_finished():  # The peer was lost after the last write.
        return None
    # A controller judges the group by its first exit, so let the node that failed exit first.
    process.linger_seconds = linger
    return ending


def _own_ending(ours: RunFailure | None, peers: Peers, process: Process) -> RunFailure | None:
    if ours and ours.exit_code == EXIT_INTERRUPTED:
        return INTERRUPTED if process.signalled.is_set() else LOST_PEER
    # Losing a node can look like any crash. A real crash of ours would recur on the next start.
    if ours and ours.cause == "crash" and _within(1, lambda: peers.one_has_gone):
        return LOST_PEER
    return ours


def _agree(
    ours: RunFailure | None, placement: NodePlacement, peers: Peers, start: Start, process: Process
) -> RunFailure | None:
    """Node 0 hears how every node ended, and tells the rest of any cause that it finds."""
    if not ours or ours.exit_code != EXIT_INTERRUPTED:
        node = f"Node {placement.node_rank}"
        peers.conclude(ours and ours.model_copy(update={"message": f"{node}: {ours.message}"}))
        return ours
    if placement.node_rank == 0:
        peers.tell(ours)
    else:
        peers.conclude(ours)
    _within(GRACE_SECONDS, lambda: peers.have_ended or process.signalled.is_set())
    cause = most_telling(peers.failures.values())
    if placement.node_rank == 0:
        peers.conclude(cause or ours)
    # Every node exits with a final cause. An "interrupted" could restart the run for ever.
    if cause and cause.exit_code in (EXIT_BAD_INPUT, EXIT_FINAL):
        return cause
    if cause:
        start.report(cause)  # Only node 0 may write, so it stores the failure for the others.
    return ours


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_TICK)
    return condition()
