"""Do the stack's settings go together?"""

from collections.abc import Iterator

from tuneup.plan.stack import Plan
from tuneup_trainer.spec import Fault


def faults(plan: Plan) -> Iterator[Fault]:
    config = plan.stack.config
    yield from _on_gke(plan) if plan.stack.on_gke else _outside_gke(plan)
    if config.hf_secret and config.hf_token:
        yield Fault("tuneup:hf_secret", None, "is set beside tuneup:hf_token", "keep one of them")
    namespace = plan.names.namespace
    if config.namespace.create and (namespace == "default" or namespace.startswith("kube-")):
        yield Fault("tuneup:namespace.name", namespace, "already exists", "add create: false")
    if config.image.prebuilt and config.image.base:
        yield Fault(
            "tuneup:image.base", config.image.base, "is unused beside prebuilt", "remove it"
        )
    yield from _shared_accounts(plan)


def _on_gke(plan: Plan) -> Iterator[Fault]:
    google, config = plan.stack.google, plan.stack.config
    if not google.project:
        yield Fault("gcp:project", None, "is missing", "set it to your Google Cloud project's id")
    if not google.region:
        yield Fault("gcp:region", None, "is missing", "set it to a region such as us-central1")
    if config.storage.emulator:
        yield Fault("tuneup:storage.emulator", None, "is for clusters outside GKE", "remove it")


def _outside_gke(plan: Plan) -> Iterator[Fault]:
    config = plan.stack.config
    if not config.storage.emulator:
        problem = "is missing, and pods outside GKE have no Google identity"
        yield Fault("tuneup:storage.emulator", None, problem, "set its url, or use a GKE cluster")
    if not (config.registry.address or config.image.prebuilt):
        remedy = "name a registry that the nodes can pull from, or set tuneup:image.prebuilt"
        yield Fault("tuneup:registry.address", None, "is missing", remedy)
    if config.readers:
        yield Fault("tuneup:readers", config.readers, "has no effect on an emulator", "remove it")


def _shared_accounts(plan: Plan) -> Iterator[Fault]:
    owners: dict[tuple[str, str], str] = {}
    for run in plan.runs.values():
        key = f"tuneup:runs.{run.name}.accounts"
        if (unused := run.settings.accounts.google) and not run.google_account:
            remedy = "set tuneup:workload_identity to impersonation, or remove it"
            yield Fault(f"{key}.google", unused, "would not be used", remedy)
        if run.workload.account == "default":
            yield Fault(
                f"{key}.kubernetes", "default", "is shared by other pods", "use another name"
            )
        for kind, name in [("kubernetes", run.workload.account), ("google", run.google_account)]:
            if name and (owner := owners.setdefault((kind, name), run.name)) != run.name:
                problem = f"is also the account of the run {owner}"
                yield Fault(f"{key}.{kind}", name, problem, "give each run its own")
