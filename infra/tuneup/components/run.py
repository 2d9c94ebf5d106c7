"""One run: its identity, its grants, its network policy, its image pins and its workload."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pulumi
from pulumi import ResourceOptions

from tuneup.backends.fingerprint import pin_names
from tuneup.backends.network_policy import network_policy
from tuneup.components.identity import Trust, declare_identity
from tuneup.components.kubernetes import KubernetesObject
from tuneup.components.workload import submit
from tuneup.config.compute import AUTO, ChosenCompute
from tuneup.observe import Unknown
from tuneup.observe.workloads import Workloads
from tuneup.plan.stack import Plan, RunPlan
from tuneup.providers.finish import FinishMark
from tuneup.providers.gpu import ChosenGpu
from tuneup.providers.guard import StrayGuard
from tuneup.providers.image import ImagePin
from tuneup.providers.pause import Pause
from tuneup.providers.stop import GracefulStop
from tuneup.providers.storage import OutputFolder
from tuneup.providers.submitted import Handle


class RunComponent(pulumi.ComponentResource):
    def __init__(
        self,
        plan: Plan,
        run: RunPlan,
        *,
        images: Mapping[str, pulumi.Input[str]],
        site: dict[str, Any],
        trust: Trust | None,
        finished: bool,
        workloads: Workloads,
        after: Sequence[pulumi.Resource],
        workload_after: Sequence[pulumi.Resource],
        opts: ResourceOptions,
    ) -> None:
        super().__init__("tuneup:index:Run", run.name, None, opts)
        self.run, self._emulator, self._finished = run, plan.emulator, finished
        child = ResourceOptions(parent=self)
        OutputFolder(run.id, run.output, child)
        when_ready = ResourceOptions(parent=self, depends_on=after)
        access = declare_identity(plan, run, trust, when_ready)
        if policy := network_policy(run.workload, plan.names):
            access.append(KubernetesObject(run.name, policy, when_ready))

        self.workload: Handle | None = None
        if run.settings.submit:  # so a paused run keeps its GPU and its images
            chosen = self._keep_gpu(when_ready)
            before = [*access, *chosen, *workload_after]
            pins = {
                image: ImagePin(name, images.get(image, image), child)
                for image, name in pin_names(plan, run).items()
            }
            live = workloads.of(run)
            owned = workloads.owned_by(run)
            recorded = None if workloads.unread_state else [x.submitted.uid for x in owned]
            guard = partial(StrayGuard, plan, run, site, recorded=recorded, finished=finished)
            if run.settings.paused and (not finished or isinstance(live, Unknown)):
                Pause(run.name, owned, child)
                guard(opts=child)
            # A new workload for a finished run would start a GPU only to exit.
            elif not finished or live:
                # As late as the workload itself, so that an `up` that fails first stops nothing.
                last = ResourceOptions(parent=self, depends_on=[*before, *pins.values()])
                before.append(guard(opts=last))
                self.workload = submit(
                    plan,
                    run,
                    pins,
                    site,
                    live=[] if isinstance(live, Unknown) else live,
                    finished=finished,
                    opts=ResourceOptions(parent=self, depends_on=before),
                )
                self._stop = GracefulStop(run, self.workload, child)

    def _keep_gpu(self, opts: ResourceOptions) -> list[pulumi.Resource]:
        run, compute = self.run, self.run.settings.compute
        if compute.gpu == AUTO and run.settings.starts and not self._finished:
            # The fit check was waived, or not made.
            raise pulumi.RunError(f"{run.key}.compute.gpu: auto could not be chosen. Name a GPU.")
        if not isinstance(compute, ChosenCompute):
            return []
        return [ChosenGpu(run.id, compute.gpu, run.output, self._emulator, opts)]

    def record_ending(self, attempt: int | None, waiting: Sequence[pulumi.CustomResource]) -> None:
        """Keep in state that the run has finished, which its output says only while it lasts.

        `attempt` is the one at which it is known to have. `waiting` is the `up`'s wait, if any.
        """
        run, awaited = self.run, list(waiting)
        if self.workload and not run.kind.resumes:  # The trainer marks its own runs as finished.
            mark = FinishMark(
                run.id,
                self.workload,
                succeeded=self._finished,
                output=run.output,
                emulator=self._emulator,
                opts=ResourceOptions(parent=self, depends_on=[self._stop, *waiting]),
            )
            awaited.append(mark)
        output: pulumi.Input[str] = run.output
        if attempt is None and waiting and self.workload and run.settings.wait:
            attempt = run.workload.attempt
            output = pulumi.Output.all(*(each.id for each in awaited)).apply(lambda _: run.output)
        self.register_outputs({} if attempt is None else {"finished": output, "attempt": attempt})
