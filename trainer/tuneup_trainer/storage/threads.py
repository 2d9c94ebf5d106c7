"""Work on threads that nothing has to wait for, since a request to storage can hang."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

T = TypeVar("T")

_MOST_TRIES = 3


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. A pool's thread would keep the process from ending."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def first_to_succeed(
    work: Callable[[], T], seconds: float, under_way: Future[T] | None = None
) -> T:
    """Start `work` again beside a try that takes over `seconds`. A slow try is never given up.

    `work` must be safe to do twice at once. `under_way` is a try that has already begun.
    """
    running, tries = {under_way or in_background(work)}, 1
    while True:
        limit = seconds * tries if tries < _MOST_TRIES else None
        done, running = wait(running, limit, FIRST_COMPLETED)
        for each in done:
            if each.exception() is None:
                return each.result()
        if not done or (not running and done == {under_way}):
            running, tries = {*running, in_background(work)}, tries + 1
        elif not running:
            return done.pop().result()  # Every try has failed, and this raises the last error.
