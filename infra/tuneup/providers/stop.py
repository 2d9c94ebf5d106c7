"""Stop a Job, and wait until its pod has saved its work and gone.

Pulumi's Kubernetes provider must be told not to wait for a Job, or `up` would last as long as the
run and every refresh would call a training Job unhealthy. That also stops it from waiting for a
deletion, so a replacement would collide with the old Job, and grants would go before the last
checkpoint. This resource depends on the Job, so Pulumi deletes it first, and it does that waiting.
"""

import time
from dataclasses import asdict

import pulumi
from pulumi import dynamic

from tuneup.backends import job
from tuneup.observe.cluster import ClusterAccess, cluster_errors
from tuneup.providers.base import Failed, Properties, Provider, plain_errors

_LONGEST_SECONDS = 600


class StopProvider(Provider):
    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("stop", props)

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        if _olds["uid"] != _news["uid"]:
            return dynamic.DiffResult(changes=True, replaces=["uid"], delete_before_replace=True)
        return dynamic.DiffResult(changes=_olds["cluster"] != _news["cluster"])

    @plain_errors()
    def delete(self, _id: str, _props: Properties) -> None:
        namespace, name = _props["namespace"], _props["name"]
        give_up = time.monotonic() + _LONGEST_SECONDS
        try:
            api = ClusterAccess(**_props["cluster"]).client()
            while not job.stop(api, namespace, name, _props["uid"]):
                if time.monotonic() > give_up:
                    raise Failed(f"{name} has not stopped. See `kubectl get pods -n {namespace}`.")
                time.sleep(0.5)
        except cluster_errors() as error:
            # The Kubernetes provider tries next, and knows the user's wishes for a lost cluster.
            print(f"Could not wait for {name} to stop: {str(error).splitlines()[0]}")


class GracefulStop(dynamic.Resource, module="tuneup", name="GracefulStop"):
    def __init__(
        self,
        name: str,
        cluster: ClusterAccess,
        *,
        namespace: str,
        job_name: str,
        uid: pulumi.Input[str | None],
        opts: pulumi.ResourceOptions,
    ) -> None:
        inputs = {"cluster": asdict(cluster), "namespace": namespace, "name": job_name, "uid": uid}
        super().__init__(StopProvider(), name, inputs, opts)
