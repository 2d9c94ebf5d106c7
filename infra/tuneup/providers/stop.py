"""Stop a workload, and wait until its processes have saved their work and gone.

Pulumi's Kubernetes provider must be told not to wait for a Job, or `up` would last as long as the
run and every refresh would call a training Job unhealthy. That also stops it from waiting for a
deletion, so a replacement would collide with the old Job, and grants would go before the last
checkpoint. This resource depends on the workload, so Pulumi deletes it first, and it does that
waiting. When a run moves to another backend, it stops the old workload at once, where Pulumi
would leave that to the end of a successful `up`.
"""

import time

import pulumi
from pulumi import dynamic

from tuneup.backends.base import Backend, Submitted
from tuneup.clients import NoAnswer
from tuneup.plan.stack import RunPlan
from tuneup.providers.base import Failed, Properties
from tuneup.providers.submitted import Handle, WatchingProvider, opened

_LONGEST_SECONDS = 600


def stop_and_wait(backend: Backend, submitted: Submitted) -> None:
    give_up = time.monotonic() + _LONGEST_SECONDS
    while not backend.stop(submitted):
        if time.monotonic() > give_up:
            raise Failed(f"{submitted.name} has not stopped. See what holds its pods.")
        time.sleep(0.5)


class StopProvider(WatchingProvider):
    compared = (*WatchingProvider.compared, "output")

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("stop", props)

    def delete(self, _id: str, _props: Properties) -> None:
        backend, submitted = opened(_props)
        try:
            stop_and_wait(backend, submitted)
        except NoAnswer as error:
            # The workload's own provider tries next, and knows what to do about a lost cluster.
            print(f"Could not wait for {submitted.name} to stop. {error}")


class GracefulStop(dynamic.Resource, module="tuneup", name="GracefulStop"):
    def __init__(self, run: RunPlan, workload: Handle, opts: pulumi.ResourceOptions) -> None:
        inputs = workload.inputs | {"run_id": run.id, "output": run.output}
        super().__init__(StopProvider(), run.name, inputs, opts)
