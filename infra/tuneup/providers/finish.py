"""Record in its output that a command or a benchmark has succeeded, so that it never runs twice.

Only the workload knows, and it can be lost. So this looks at every chance that Pulumi gives it:
after a wait, on the first `up` or refresh after the success, and before the workload is deleted.
"""

import json

from pulumi import ResourceOptions, dynamic

from tuneup.backends.base import Phase
from tuneup.clients import NoAnswer
from tuneup.plan.stack import Plan, RunPlan
from tuneup.plan.work import FINISHED
from tuneup.providers.base import Properties
from tuneup.providers.submitted import Handle, WatchingProvider, opened
from tuneup_trainer.storage import open_store


def _mark(props: Properties) -> Properties:
    if props.get("marked"):
        return props
    backend, submitted = opened(props)
    try:
        succeeded = props["succeeded"] or backend.status(submitted).phase is Phase.SUCCEEDED
    except NoAnswer:
        succeeded = False
    if succeeded:
        store = open_store(props["output"], emulator=props.get("emulator"))
        if not store.exists(FINISHED):
            store.write(FINISHED, json.dumps({"format_version": 1}).encode())
    return props | {"marked": succeeded}


class FinishProvider(WatchingProvider):
    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        found = super().diff(_id, _olds, _news)
        due = _news["succeeded"] and not _olds["marked"]
        return dynamic.DiffResult(changes=True) if due and not found.changes else found

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("finish", _mark(props))

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        return dynamic.ReadResult(id_, _mark(props))

    def delete(self, _id: str, _props: Properties) -> None:
        _mark(_props)


class FinishMark(dynamic.Resource, module="tuneup", name="FinishMark"):
    def __init__(
        self, plan: Plan, run: RunPlan, workload: Handle, *, succeeded: bool, opts: ResourceOptions
    ) -> None:
        inputs = {"succeeded": succeeded, "output": run.output, "emulator": plan.emulator}
        super().__init__(FinishProvider(), run.id, workload.inputs | inputs, opts)
