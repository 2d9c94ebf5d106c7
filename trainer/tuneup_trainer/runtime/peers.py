"""The connections between node 0 and the other nodes, over which each says how it ended.

NCCL can wait ten minutes for a node that has gone, and then aborts. These connections tell at once.
"""

import socket
import threading
from contextlib import suppress

from pydantic import TypeAdapter

from tuneup_trainer.runtime.endings import INTERRUPTED
from tuneup_trainer.spec import RunFailure

_LONGEST_LINE = 1 << 20


class Peers:
    def __init__(self, links: dict[int, socket.socket]) -> None:
        self._links = links
        self._format: TypeAdapter[RunFailure | None] = TypeAdapter(RunFailure | None)
        self._heard: dict[int, list[RunFailure | None]] = {rank: [] for rank in links}
        self._ended: set[int] = set()
        for rank, link in links.items():
            link.settimeout(None)
            threading.Thread(target=self._listen, args=(rank,), daemon=True).start()

    @property
    def failures(self) -> dict[int, RunFailure]:
        """The last failure that each node reported. One that left in silence was interrupted."""
        return {rank: last for rank, said in self._heard.items() if said and (last := said[-1])}

    @property
    def one_has_gone(self) -> bool:
        """Whether a node was stopped or vanished, rather than failed or lost us."""
        return any(said[0] == INTERRUPTED for said in self._heard.values() if said)

    @property
    def have_ended(self) -> bool:
        return len(self._ended) == len(self._links)

    def tell(self, ending: RunFailure | None) -> None:
        for link in self._links.values():
            with suppress(OSError):
                link.sendall(self._format.dump_json(ending) + b"\n")

    def conclude(self, ending: RunFailure | None) -> None:
        """Send this node's final message, and go on listening."""
        self.tell(ending)
        for link in self._links.values():
            with suppress(OSError):
                link.shutdown(socket.SHUT_WR)

    def _listen(self, rank: int) -> None:
        with suppress(OSError, ValueError):
            while line := read_line(self._links[rank]):
                self._heard[rank].append(self._format.validate_json(line))
        if not self._heard[rank]:
            self._heard[rank].append(INTERRUPTED)
        self._ended.add(rank)


def read_line(link: socket.socket) -> bytes:
    """Read one line without buffering, so that the next line is left for the next reader."""
    with link.makefile("rb", buffering=0) as stream:
        return stream.readline(_LONGEST_LINE)
