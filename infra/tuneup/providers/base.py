"""What the dynamic providers share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from pulumi import dynamic

from tuneup.clients import NoAnswer
from tuneup.image.errors import ImageError
from tuneup_trainer.spec import printable
from tuneup_trainer.storage import StorageError

Properties = dict[str, Any]


class Failed(Exception):
    """A provider's message for the user."""


class Provider(dynamic.ResourceProvider):
    """Updates by doing `create` again, when one of the `compared` inputs has changed.

    Each step that a subclass defines shows expected errors plainly.
    """

    serialize_as_secret_always = False
    compared: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        for step in vars(cls).keys() & {"create", "read", "update", "delete"}:
            setattr(cls, step, _plain_errors()(vars(cls)[step]))

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(any(_olds.get(key) != _news.get(key) for key in self.compared))

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self.create(_news).outs)


def found(id_: str, props: Properties, *, exists: bool) -> dynamic.ReadResult:
    """A refresh's result. An empty id drops the resource, so that the next `up` makes it again."""
    return dynamic.ReadResult(id_ if exists else "", props)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Show an expected error without the traceback, in which Pulumi would bury its message."""
    try:
        yield
    except (Failed, NoAnswer, ImageError, StorageError, OSError) as error:
        sys.tracebacklimit = 0
        raise Failed(printable(str(error))) from None
