"""`paused: true`.

A paused run has no workload. But Pulumi deletes last, after any other run's wait, and not at all
if that run fails. This resource stops the workload as soon as it is created.
"""

from collections.abc import Iterable

import pulumi
from pulumi import dynamic

from tuneup.backends.base import Phase
from tuneup.clients import NoAnswer
from tuneup.observe.state import Owned
from tuneup.providers.base import Failed, Properties, Provider
from tuneup.providers.stop import stop_and_wait
from tuneup.providers.submitted import opened


class PauseProvider(Provider):
    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        """Only a new workload is a change. One that has left the state is not."""
        return dynamic.DiffResult(any(x not in _olds["workloads"] for x in _news["workloads"]))

    def create(self, props: Properties) -> dynamic.CreateResult:
        for backend, submitted in map(opened, props["workloads"]):
            try:
                # One that has ended bills nothing, and may hold the only word of its success.
                if backend.status(submitted).phase in (Phase.ACTIVE, Phase.QUEUED):
                    stop_and_wait(backend, submitted)
            except NoAnswer as error:
                raise Failed(
                    f"{submitted.name} is not paused, and may still bill. {error}"
                ) from None
        return dynamic.CreateResult("pause", props)


class Pause(dynamic.Resource, module="tuneup", name="Pause"):
    def __init__(self, name: str, owned: Iterable[Owned], opts: pulumi.ResourceOptions) -> None:
        workloads = [{"backend": each.backend, **vars(each.submitted)} for each in owned]
        super().__init__(PauseProvider(), name, {"workloads": workloads}, opts)
