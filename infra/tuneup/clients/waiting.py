"""Wait for a service, with the backoff of Google's client libraries."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5
"""A wait ends rather than pause past its limit, so it can be up to this much shorter."""


def retried(attempt: Callable[[], T], seconds: float, when: Callable[[Exception], bool]) -> T:
    """Try again `when` an error may pass. After `seconds`, the last error is raised."""
    from google.api_core.exceptions import RetryError  # slow to import
    from google.api_core.retry import Retry

    try:
        return Retry(when, _FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, timeout=seconds)(attempt)()
    except RetryError as error:
        raise error.cause from None


def polling(seconds: float) -> Iterator[None]:
    """A loop that runs at once, and again after each pause, for at most `seconds`."""
    from google.api_core.retry import exponential_sleep_generator

    deadline = time.monotonic() + seconds
    for pause in exponential_sleep_generator(_FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS):
        yield
        if time.monotonic() + pause > deadline:
            return
        time.sleep(pause)
