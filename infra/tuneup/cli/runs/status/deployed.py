"""The runs that a stack's state holds, which may differ from those in its file."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tuneup.backends.base import Site, Submitted
from tuneup.backends.fingerprint import requests_in
from tuneup.clients import pulumi_cli
from tuneup.clients.programs import ProgramFailed
from tuneup.config import sources
from tuneup.config.compute import BackendName, Requests
from tuneup.config.load import load
from tuneup.config.stack import Config, Stack
from tuneup.observe.state import Owned, Resource, StackState, name_of, of_kind, read_state
from tuneup.plan.runs import plan_run
from tuneup.plan.stack import RunPlan
from tuneup_trainer.spec import BadInput

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Submission:
    backend: BackendName
    submitted: Submitted
    at: datetime


@dataclass(frozen=True)
class Deployed:
    name: str
    id: str
    output: str
    workload: Submission | None
    since: datetime = _LONG_AGO
    planned: RunPlan | None = None
    """Gives its settings and machines. The plan's id may be wrong, as no local file was read."""
    is_being_paused: bool = False
    had_finished: bool = False
    """Whether the state says so, whatever has become of the output since."""
    follows: Sequence[str] = ()
    """The names of the runs that its `from` stands for."""


@dataclass(frozen=True)
class Deployment:
    stack: Stack
    runs: list[Deployed]
    file_names: Mapping[str, str] = field(default_factory=dict)
    """The local name of each upload, by its address. The trainer knows only the address."""
    resources: list[Resource] = field(default_factory=list)
    exports: Mapping[str, Any] = field(default_factory=dict)

    @property
    def releases(self) -> Mapping[str, Mapping[str, Any]]:
        """What the stack exports of each."""
        return self.exports.get("releases") or {}

    def site_of(self, release: str) -> Site | None:
        """Where a release is served, if it is."""
        own = (x for x in self.resources if x["type"] == "tuneup:index:Release")
        return next(
            ((x.get("outputs") or {}).get("site") for x in own if name_of(x) == release), None
        )

    def only(self, ids: Collection[str]) -> "Deployment":
        return replace(self, runs=[run for run in self.runs if run.id in ids])

    def with_file_names(self, text: str) -> str:
        for address, name in self.file_names.items():
            text = text.replace(address, name)
        return text


def selected_stack() -> str:
    _require_pulumi(None)
    with suppress(ProgramFailed):
        if name := pulumi_cli.ask("stack", "--show-name").strip():
            return name
    raise BadInput.of("--stack", None, "is missing", "give it, or run `pulumi stack select`")


def read_deployment(name: str, raw: sources.RawStack | None = None) -> Deployment:
    raw = raw or sources.from_stack_name(name)
    loaded = load(raw)
    # Other faults do not stop what is deployed from being looked at.
    if faults := [f for f in loaded.faults if f.key.startswith("tuneup:storage")]:
        raise BadInput(faults)
    _require_pulumi(name)
    resources = read_state(name, raw.folder)
    if not isinstance(resources, list):
        why = f" {resources.reason.rstrip('.')}" if resources else ""
        problem = f"has no state that can be read.{why}".rstrip(".")
        raise BadInput.of("--stack", name, problem, "check `pulumi login` and `pulumi stack ls`")
    return deployment_in(resources, loaded.stack)


def _require_pulumi(stack: str | None) -> None:
    if not shutil.which("pulumi"):
        problem = "has its state in Pulumi, which is not on PATH"
        raise BadInput.of("--stack", stack, problem, "install the Pulumi CLI")


def deployment_in(resources: list[Resource], stack: Stack) -> Deployment:
    resources = [each for each in resources if not each.get("delete")]
    root = next((each for each in resources if each["type"] == "pulumi:pulumi:Stack"), {})
    exports = root.get("outputs") or {}
    # After an `up` that was cut short, a run's old folder can follow its new one.
    folders = {each["parent"]: each for each in reversed(of_kind("OutputFolder", resources))}
    stops = {x["inputs"]["run_id"]: x for x in reversed(of_kind("GracefulStop", resources))}
    # A paused workload goes at once, but leaves the state only when an `up` ends well.
    paused = {w["uid"] for x in of_kind("Pause", resources) for w in x["inputs"]["workloads"]}
    state = StackState.of(resources)
    guards = (each["inputs"] for each in of_kind("StrayGuard", resources))
    requests = {each.get("run_id"): requests_in(each["fingerprint"]) for each in guards}
    outputs = {each.get("urn"): each.get("outputs") or {} for each in resources}

    def deployed(folder: Resource) -> Deployed:
        name, run_id = folder["parent"].rpartition("::")[2], name_of(folder)
        workload = None
        if stop := stops.get(run_id):
            owned = Owned.of(stop)
            created = datetime.fromisoformat(stop["created"])
            workload = Submission(owned.backend, owned.submitted, created)
        planned = _planned(stack, name, run_id, exports)
        if sized := outputs.get(folder["parent"], {}).get("requests"):
            requests.setdefault(run_id, Requests(*map(int, sized)))  # It has no workload yet.
        return Deployed(
            name=name,
            id=run_id,
            output=folder["inputs"]["address"],
            workload=workload,
            since=datetime.fromisoformat(folder["created"]) if "created" in folder else _LONG_AGO,
            planned=planned and planned.with_requests(requests.get(run_id), stack),
            is_being_paused=workload is not None and workload.submitted.uid in paused,
            had_finished=state.finished_at(folder["inputs"]["address"], 0) is not None,
            follows=(exports.get("runs") or {}).get(name, {}).get("from", ()),
        )

    file_names = {
        f"{upload['inputs']['address']}/{file['name']}": Path(file["path"]).name
        for upload in of_kind("Upload", resources)
        for file in upload["inputs"]["files"]
    }
    runs = sorted(map(deployed, folders.values()), key=lambda run: run.name)
    return Deployment(stack, runs, file_names, resources, exports)


def _planned(stack: Stack, name: str, run_id: str, exports: dict[str, Any]) -> RunPlan | None:
    """Plan the run from the settings that the last whole `up` exported, or else the file's."""
    config = stack.config
    for section in ["runs", "benchmarks"]:
        if (exports.get(section) or {}).get(name, {}).get("id") == run_id:
            with suppress(KeyError, ValidationError):  # Another release may have deployed it.
                config = Config.model_validate({section: {name: exports["settings"][name]}})
    if name not in config.runnables:
        return None
    planned = plan_run(name, config.runnables[name], stack, {})
    # No local file is read here, so what the scorer's file holds now is not known.
    return (
        replace(planned, scoring=None)
        if planned.recipe and planned.recipe.evaluate.scorer
        else planned
    )
