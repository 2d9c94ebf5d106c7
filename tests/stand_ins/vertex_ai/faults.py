"""Which calls go wrong."""

import threading
from dataclasses import dataclass

from tests.stand_ins.vertex_ai.rules import Refusal


@dataclass
class Fault:
    call: str | int
    times: float
    takes_effect: bool
    refusal: Refusal | None
    """The status to answer with. None drops the connection instead."""
    held_until: threading.Event | None = None


class Faults:
    """A call is named (create, list, get, cancel, delete, operation, secret, entries) or is an
    index into `calls`. `times=math.inf` makes a fault last until `heal`."""

    def __init__(self):
        self.calls = []
        self._faults = []

    def fail(self, call, code, message="An injected fault.", *, times=1, takes_effect=False):
        self._faults.append(Fault(call, times, takes_effect, Refusal(code, message)))

    def lose_reply(self, call, *, times=1):
        self._faults.append(Fault(call, times, takes_effect=True, refusal=None))

    def lose_request(self, call, *, times=1):
        self._faults.append(Fault(call, times, takes_effect=False, refusal=None))

    def hold_reply(self, call):
        """The call takes effect, and its caller waits until `heal` drops the connection."""
        self._faults.append(
            Fault(call, 1, takes_effect=True, refusal=None, held_until=threading.Event())
        )

    def heal(self):
        for fault in self._faults:
            if fault.held_until:
                fault.held_until.set()
        self._faults.clear()

    def _fault_for(self, call):
        self.calls.append(call)
        for fault in self._faults:
            if fault.times > 0 and fault.call in (call, len(self.calls) - 1):
                fault.times -= 1
                return fault
        return None
