"""The plan of a whole stack."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from tuneup.config.run import Run
from tuneup.config.stack import Stack
from tuneup.plan import grants
from tuneup.plan.names import Names
from tuneup.plan.placement import place
from tuneup.plan.uploads import LocalInput
from tuneup.plan.workload import ID_LABEL, RUN_LABEL, STACK_LABEL, SecretValue, Workload
from tuneup_trainer.spec import Device, RunOptions, recipe_hash

TOKEN_SECRET_KEY = "HF_TOKEN"
MODEL_KEYS = ("model", "lora.start_from")

LocalInputs = Mapping[tuple[str, str], LocalInput]
"""By the recipe's key and the location as written."""


@dataclass(frozen=True)
class RunPlan:
    name: str
    id: str
    output: str
    settings: Run
    variant: Device
    google_account: str | None
    grants: list[grants.Grant]
    uploads: list[LocalInput]
    workload: Workload

    @property
    def adapter(self) -> str:
        return f"{self.output}/{'adapter' if self.settings.lora else 'model'}"


@dataclass(frozen=True)
class Plan:
    stack: Stack
    names: Names
    runs: dict[str, RunPlan]

    @property
    def variants(self) -> list[Device]:
        return sorted({run.variant for run in self.runs.values()})

    @property
    def emulator(self) -> str | None:
        emulator = self.stack.config.storage.emulator
        return emulator.url if emulator else None

    @property
    def bucket_location(self) -> str | None:
        location = self.stack.config.storage.location or self.stack.google.region
        return location.upper() if location and self.stack.on_gke else None

    @property
    def created_buckets(self) -> dict[str, str]:
        """Names by purpose. One bucket may serve both."""
        storage, names = self.stack.config.storage, self.names
        created = {"results": names.results_bucket} if storage.results.create else {}
        if storage.data.create and names.data_bucket != names.results_bucket:
            created["data"] = names.data_bucket
        return created


def plan_stack(stack: Stack, local: LocalInputs) -> Plan:
    names = Names.of(stack)
    runs = {name: _plan_run(name, stack, names, local) for name in sorted(stack.config.runs)}
    return Plan(stack, names, runs)


def _plan_run(name: str, stack: Stack, names: Names, local: LocalInputs) -> RunPlan:
    config, run = stack.config, stack.config.runs[name]

    def uploaded_to(uploads: str) -> Run:
        return run.map_locations(
            lambda key, at: local[key, at].locations(uploads) if (key, at) in local else at
        )

    run_id = f"{name}-{recipe_hash(uploaded_to('local:'))[:8]}"
    output = f"{names.results}/{run_id}"
    placement = place(run, on_gke=stack.on_gke)
    variant: Device = config.image.variant or ("cuda" if placement.gpu else "cpu")
    document = uploaded_to(names.uploads).model_dump(
        mode="json", exclude_unset=True, include=set(RunOptions.model_fields)
    )
    document = {key: value for key, value in document.items() if value != {}}
    document |= {"id": run_id, "output": output, "device": variant if placement.gpu else "cpu"}

    environment: dict[str, str | SecretValue] = {
        "TUNEUP_RUN": json.dumps(document, sort_keys=True),
        "TUNEUP_PROCESSES": str(max(placement.gpus, 1)),
        # Optional, so that adding a token later changes no workload.
        "HF_TOKEN": SecretValue(names.token_secret, TOKEN_SECRET_KEY, optional=True),
    }
    if secret := config.hf_secret:
        environment["HF_TOKEN"] = SecretValue(secret.name, secret.key, optional=False)
    if emulator := config.storage.emulator:
        environment["STORAGE_EMULATOR_HOST"] = emulator.url_in_pods or emulator.url

    uploads = [local[place] for place in locations(run) if place in local]
    impersonates = stack.on_gke and config.workload_identity == "impersonation"
    return RunPlan(
        name=name,
        id=run_id,
        output=output,
        settings=run,
        variant=variant,
        google_account=(run.accounts.google or names.google_account(name))
        if impersonates
        else None,
        grants=_grants(run, stack, names, output, uploads) if stack.on_gke else [],
        uploads=uploads,
        workload=Workload(
            name=names.in_namespace(run_id),
            namespace=names.namespace,
            labels={STACK_LABEL: names.stack, RUN_LABEL: name, ID_LABEL: run_id},
            attempt=run.attempt,
            account=run.accounts.kubernetes or names.in_namespace(f"{name}-trainer"),
            command=["python", "-m", "tuneup_trainer", "train"],
            environment=environment,
            placement=placement,
            overlay=run.pod,
        ),
    )


def locations(run: Run) -> list[tuple[str, str]]:
    """Each key of a recipe that names something to read, with what it names."""
    found = []

    def note(key: str, location: str) -> str:
        found.append((key, location))
        return location

    run.map_locations(note)
    return found


def _grants(
    run: Run, stack: Stack, names: Names, output: str, uploads: list[LocalInput]
) -> list[grants.Grant]:
    remote = [
        f"{location.rstrip('/')}/" if key in MODEL_KEYS else location
        for key, location in locations(run)
        if location.startswith("gs://")
        and grants.split_address(location)[0] not in stack.config.storage.already_readable
    ]
    models = [f"{names.uploads}/{each.digest}/" for each in uploads if each.is_model]
    data = [f"{names.uploads}/{each.digest}" for each in uploads if not each.is_model]
    return [grants.to_write(output), *grants.to_read([*remote, *models], known_files=data)]
