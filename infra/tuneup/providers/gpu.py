"""Keeps what `gpu: auto` came to with the run's output, which outlives the stack's state."""

from pulumi import ResourceOptions, dynamic

from tuneup.observe.storage import GPU_CHOICE, GpuChoice, gpu_named_in
from tuneup.plan.stack import Plan, RunPlan
from tuneup.providers.base import Failed, Properties, Provider, found
from tuneup_trainer.storage import open_store
from tuneup_trainer.storage.store import ABSENT, Conflict


class GpuChoiceProvider(Provider):
    compared = ("address", "emulator", "gpu")

    def create(self, props: Properties) -> dynamic.CreateResult:
        store = open_store(props["address"], emulator=props.get("emulator"))
        content = GpuChoice(gpu=props["gpu"]).model_dump_json().encode()
        try:
            store.write(GPU_CHOICE, content, if_generation=ABSENT)
        except Conflict:
            # A plan that could not read the earlier choice must not move the run.
            if gpu_named_in(store.read(GPU_CHOICE) or b"") != props["gpu"]:
                raise Failed(
                    f"{props['address']}/{GPU_CHOICE} does not name the {props['gpu']} that was "
                    "planned. Run `pulumi up` again to follow it, or delete it to choose anew."
                ) from None
        return dynamic.CreateResult("gpu", props)

    def read(self, id_: str, props: Properties) -> dynamic.ReadResult:
        store = open_store(props["address"], emulator=props.get("emulator"))
        return found(id_, props, exists=store.exists(GPU_CHOICE))


class ChosenGpu(dynamic.Resource, module="tuneup", name="ChosenGpu"):
    """Deleting it leaves the file, so that the choice holds after a destroy."""

    def __init__(self, plan: Plan, run: RunPlan, opts: ResourceOptions) -> None:
        inputs = {"address": run.output, "emulator": plan.emulator, "gpu": run.settings.compute.gpu}
        super().__init__(GpuChoiceProvider(), run.id, inputs, opts)
