"""`wait: true`."""

import time
from collections.abc import Mapping
from dataclasses import asdict

import pulumi
from pulumi import dynamic

from tuneup.backends import job
from tuneup.observe.cluster import ClusterAccess, cluster_errors
from tuneup.providers.base import Failed, Properties, Provider, plain_errors
from tuneup_trainer.spec import RESULT
from tuneup_trainer.storage import StorageError, open_store

_POLL_SECONDS = 2
# Kubernetes enforces the deadline. This only lets its verdict arrive.
_SECONDS_PAST_DEADLINE = 180


class CompletionProvider(Provider):
    compared = ("runs",)

    @plain_errors()
    def create(self, props: Properties) -> dynamic.CreateResult:
        api = ClusterAccess(**props["cluster"]).client()
        pending = dict(props["runs"])
        longest = max(run["deadline_seconds"] for run in pending.values())
        give_up = time.monotonic() + longest + _SECONDS_PAST_DEADLINE
        while pending:
            trouble = ""
            for run_id, run in list(pending.items()):
                try:
                    ended = job.outcome(api, run["namespace"], run["name"])
                except cluster_errors() as error:  # an outage of the API server stops no run
                    ended, trouble = None, f" The cluster last answered: {error}"
                if ended and ended.failure and not _has_result(run):
                    raise Failed(
                        f"The run {run_id} failed: {_with_file_names(ended.failure, run)}\n"
                        "Once that is put right, raise its `attempt` to resume it."
                    )
                if ended:
                    del pending[run_id]
            if pending and time.monotonic() > give_up:
                raise Failed(f"{', '.join(pending)} did not end by the deadline.{trouble}")
            time.sleep(_POLL_SECONDS if pending else 0)
        return dynamic.CreateResult("completion", props)


def _with_file_names(message: str, run: Properties) -> str:
    """The trainer knows an uploaded file only by its checksum."""
    for address, name in run["file_names"].items():
        message = message.replace(address, name)
    return message


def _has_result(run: Properties) -> bool:
    """A Job can fail, as by its deadline, just after its run has finished."""
    try:
        return open_store(run["output"], emulator=run.get("emulator"), patience=10).exists(RESULT)
    except StorageError:
        return False


class Completion(dynamic.Resource, module="tuneup", name="Completion"):
    """One for all runs: Pulumi gives dynamic providers four threads, and waiting holds one."""

    def __init__(
        self,
        name: str,
        cluster: ClusterAccess,
        runs: Mapping[str, Mapping[str, object]],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        inputs = {"cluster": asdict(cluster), "runs": runs}
        super().__init__(CompletionProvider(), name, inputs, opts)
