"""Look things up side by side, and each only once."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

Q = TypeVar("Q", bound=Hashable)
A = TypeVar("A")


def for_each(questions: Iterable[Q], look: Callable[[Q], A], workers: int = 16) -> dict[Q, A]:
    """The answer to each distinct question."""
    distinct = list(dict.fromkeys(questions))
    with ThreadPoolExecutor(workers) as pool:
        return dict(zip(distinct, pool.map(look, distinct), strict=True))


def once(look: Callable[..., A], key: Callable[..., Hashable] = lambda *x: x) -> Callable[..., A]:
    """Like `functools.cache`, but threads whose questions have the same key wait for one answer."""
    answers: dict[Hashable, A] = {}
    locks: dict[Hashable, Lock] = {}

    def ask(*question: object) -> A:
        with locks.setdefault(alike := key(*question), Lock()):
            if alike not in answers:
                answers[alike] = look(*question)
            return answers[alike]

    return ask
