"""Watch a trainer's storage calls from inside it, and send it a signal at one of them.

A call is named by what it does and how often that has been done, as in `put ledger.json 2`. A
plain count would not do, since the trainer's threads make their calls in any order.
"""

import collections
import functools
import itertools
import os

from tuneup_trainer.storage.bucket import BucketStore
from tuneup_trainer.storage.folder import FolderStore

_CALLS = {
    FolderStore: ["read", "download", "put", "append", "entry", "exists", "generation", "delete"],
    # Every request goes through this, so an append is cut between its parts too.
    BucketStore: ["patiently"],
}


def note_calls(file, signal_at=None, signal=None):
    """Add a line to `file` before each call, and send `signal` before the one named `signal_at`."""
    counts = collections.defaultdict(lambda: itertools.count(1))

    def noted(method):
        @functools.wraps(method)
        def call(store, *arguments, **options):
            words = [method.__name__, *(each for each in arguments if isinstance(each, str))]
            what = " ".join(words).partition("logs/")[0]  # A log's name has the time in it.
            name = f"{what} {next(counts[what])}"
            with file.open("a") as notes:
                notes.write(f"{name}\n")
            if name == signal_at:
                os.kill(os.getpid(), signal)
            return method(store, *arguments, **options)

        return call

    for kind, names in _CALLS.items():
        for name in names:
            setattr(kind, name, noted(getattr(kind, name)))
