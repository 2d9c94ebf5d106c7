"""Backoff."""

import time
from collections.abc import Iterator

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0


def tries(seconds: float) -> Iterator[None]:
    """Yields at once, then after growing pauses, and for the last time when `seconds` are up."""
    end, pause = time.monotonic() + seconds, _FIRST_PAUSE
    yield
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)
        yield
