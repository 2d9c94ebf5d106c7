"""Whether this machine can deploy, with the fix for each fault. It changes nothing."""

from collections.abc import Iterator
from dataclasses import replace

from tuneup.cli.doctor import cluster, machine, services
from tuneup.cli.doctor.diagnosis import Diagnosis
from tuneup.clients.google import GoogleClient
from tuneup.config.load import load, without_secret
from tuneup.config.sources import RawStack
from tuneup.config.stack import ImageSettings
from tuneup.observe.local import find_local_inputs
from tuneup.plan.stack import Plan, plan_stack
from tuneup.preflight.stack import faults as stack_faults


def examine_machine() -> Iterator[Diagnosis]:
    """With no stack to say what is needed, only a fault in Pulumi is a failure."""
    yield from machine.pulumi_cli(None, None)
    optional = {
        "Google Cloud": services.credentials(GoogleClient()),
        "GKE": machine.auth_plugin(),
        "an image built here": machine.builder(ImageSettings()),
    }
    for use, found in optional.items():
        only = replace(found, verdict="warning", message=f"{found.message} It is needed for {use}.")
        yield only if found.verdict == "failed" else found
    yield Diagnosis("cluster", "not checked", "No stack is named.", "Add --stack NAME.")


def examine_stack(name: str, raw: RawStack) -> Iterator[Diagnosis]:
    yield from machine.pulumi_cli(name, raw.folder)
    loaded = load(raw)
    plan = plan_stack(loaded.stack, find_local_inputs(loaded.stack)[0])
    if faults := loaded.faults or list(stack_faults(plan)):
        yield from (Diagnosis.of_fault("stack file", without_secret(each)) for each in faults)
        yield Diagnosis("services", "not checked", "The stack file says which are needed.")
        return
    config = plan.stack.config
    if plan.variants:
        yield machine.builder(config.image)
        if config.registry.address and not config.image.prebuilt:
            yield services.registry(config.registry.address)
    if plan.emulator:
        yield services.emulator(plan.emulator)
    yield from _cloud_and_cluster(plan)


def _cloud_and_cluster(plan: Plan) -> Iterator[Diagnosis]:
    stack, google = plan.stack, GoogleClient()
    logins = [services.credentials(google)] if stack.on_google else []
    if logins and logins[0].verdict == "ok":
        logins.append(services.project(google, str(stack.google.project)))
    if stack.on_gke:
        logins.append(machine.auth_plugin())
    yield from logins
    if stack.on_gke and any(each.verdict == "failed" for each in logins):
        yield Diagnosis("cluster", "not checked", "It needs the credentials, project and plugin.")
    elif stack.config.cluster:
        yield from cluster.examine(plan, stack.config.cluster, google)
