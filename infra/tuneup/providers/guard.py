"""Stop a run's strays: workloads that an `up` submitted, and was killed before it could record.

Pulumi cannot delete what is not in its state. This resource is recorded before the workload is
submitted, so when the run later changes or goes, it knows what to look for, and where.
"""

from collections.abc import Collection
from typing import Any

import pulumi
from pulumi import dynamic

from tuneup.backends import BACKENDS
from tuneup.backends.base import Phase, Submitted, is_same_place
from tuneup.backends.fingerprint import fingerprint
from tuneup.clients import NoAnswer
from tuneup.observe.workloads import Workloads
from tuneup.plan.stack import Plan, RunPlan
from tuneup.providers.base import Failed, Properties, Provider
from tuneup.providers.stop import stop_and_wait

_IDENTITY = ("stack", "run_id", "backend", "fingerprint")


def _stop_strays(props: Properties, recorded: Collection[str]) -> None:
    if not props.get("run_id"):
        return
    backend, site = BACKENDS[props["backend"]], props["site"]
    for live in backend.live(site, props["stack"]) or []:
        # With no fingerprint it was applied by hand. A success may be known from nothing else.
        is_stray = live.id == props["run_id"] and live.fingerprint and live.uid not in recorded
        if is_stray and live.phase is not Phase.SUCCEEDED:
            stop_and_wait(backend, Submitted(site, live.name, live.uid))


class GuardProvider(Provider):
    compared = (*_IDENTITY, "site", "attempt")

    def create(self, props: Properties) -> dynamic.CreateResult:
        return dynamic.CreateResult("guard", props)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.UpdateResult:
        stays = is_same_place(_olds["site"], _news["site"])
        differs = not stays or any(_olds.get(key) != _news.get(key) for key in _IDENTITY)
        try:
            if differs and _news.get("recorded") is not None:
                _stop_strays(_olds, _news["recorded"])
        except NoAnswer as error:
            if _olds["site"] == _news["site"]:
                raise Failed(f"{_olds['run_id']} may still be running. {error}") from None
            print(f"Could not look for {_olds['run_id']} where it ran before. {error}")
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Properties) -> None:
        try:
            _stop_strays(_props, recorded=())  # Those depend on this, and so have gone already.
        except NoAnswer as error:
            print(f"Could not look for a workload of {_props['run_id']}. {error}")


class StrayGuard(dynamic.Resource, module="tuneup", name="StrayGuard"):
    def __init__(
        self,
        plan: Plan,
        run: RunPlan,
        site: dict[str, Any],
        workloads: Workloads,
        *,
        finished: bool,
        opts: pulumi.ResourceOptions,
    ) -> None:
        in_state = [each.submitted.uid for each in workloads.owned_by(run)]
        inputs = {
            "stack": plan.names.stack,
            "run_id": None if run.settings.paused and not finished else run.id,
            "backend": run.workload.backend,
            "site": site,
            "fingerprint": fingerprint(plan, run),
            "attempt": run.workload.attempt,
            "recorded": None if workloads.unread_state else in_state,
        }
        # A finished run's workload stays as it was submitted.
        ignored = ["fingerprint", "attempt"] if finished else []
        options = opts.merge(pulumi.ResourceOptions(ignore_changes=ignored))
        super().__init__(GuardProvider(), run.name, inputs, options)
