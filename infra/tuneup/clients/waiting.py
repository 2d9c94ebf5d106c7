"""Wait for a service, with the backoff of Google's client libraries."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

LONGEST_PAUSE_SECONDS = 5
"""A wait ends rather than pause past its limit, so it can be up to this much shorter."""


class _NotYet(Exception):
    pass


def retried(attempt: Callable[[], T], seconds: float, when: Callable[[Exception], bool]) -> T:
    """Try again `when` an error may pass. After `seconds`, the last error is raised."""
    from google.api_core.exceptions import RetryError  # slow to import
    from google.api_core.retry import Retry

    try:
        return Retry(when, initial=0.25, maximum=LONGEST_PAUSE_SECONDS, timeout=seconds)(attempt)()
    except RetryError as error:
        raise error.cause from None


def polled(look: Callable[[], T | None], seconds: float) -> T | None:
    """The first true value that `look` gives, or None after `seconds`. Errors are not retried."""

    def attempt() -> T:
        if found := look():
            return found
        raise _NotYet

    try:
        return retried(attempt, seconds, lambda error: isinstance(error, _NotYet))
    except _NotYet:
        return None
