"""Look things up side by side, and each only once."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

K = TypeVar("K")
Q = TypeVar("Q", bound=Hashable)
A = TypeVar("A")


def for_each(questions: Iterable[Q], look: Callable[[Q], A], workers: int = 16) -> dict[Q, A]:
    """The answer to each distinct question."""
    distinct = list(dict.fromkeys(questions))
    with ThreadPoolExecutor(workers) as pool:
        return dict(zip(distinct, pool.map(look, distinct), strict=True))


def once_each(questions: Mapping[K, Q], look: Callable[[Q], A]) -> dict[K, A]:
    """For each key, the answer to its question. Keys that ask the same share one answer."""
    answers = for_each(questions.values(), look)
    return {key: answers[question] for key, question in questions.items()}


def once(look: Callable[..., A]) -> Callable[..., A]:
    """Like `functools.cache`, but threads that ask the same question wait for one answer.

    A thread that waits still takes up a worker, so questions known beforehand go to `once_each`.
    """
    answers: dict[Hashable, A] = {}
    locks: dict[Hashable, Lock] = {}

    def ask(*question: Hashable) -> A:
        with locks.setdefault(question, Lock()):
            if question not in answers:
                answers[question] = look(*question)
            return answers[question]

    return ask
