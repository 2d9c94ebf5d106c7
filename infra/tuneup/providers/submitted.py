"""What the providers that watch over a submitted workload share."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from tuneup.backends import BACKENDS
from tuneup.backends.base import Backend, Submitted
from tuneup.config.compute import BackendName
from tuneup.providers.base import Properties, Provider


@dataclass(frozen=True)
class Handle:
    """A workload, as the program knows it before it exists."""

    backend: BackendName
    site: dict[str, Any]
    name: str
    uid: pulumi.Output[str]

    @property
    def inputs(self) -> Properties:
        return dict(vars(self))


def opened(props: Properties) -> tuple[Backend, Submitted]:
    return BACKENDS[props["backend"]], Submitted(props["site"], props["name"], props["uid"])


class WatchingProvider(Provider):
    """Watches a workload, and is deleted first, so that `delete` can still look at it."""

    compared: ClassVar[tuple[str, ...]] = ("site",)

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        if _olds["uid"] != _news["uid"]:
            return dynamic.DiffResult(changes=True, replaces=["uid"], delete_before_replace=True)
        return super().diff(_id, _olds, _news)
