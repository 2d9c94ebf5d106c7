"""Start, find and remove custom jobs, without ever paying for one twice.

The API picks a job's id and takes no request id, so a repeated POST starts a second job. Labels
are the only way to recognise the first, and a list may lag behind it.
"""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tuneup.backends.vertex.api import Api, VertexAccess
from tuneup.backends.vertex.errors import (
    Missing,
    Passing,
    Settling,
    Unanswered,
    VertexError,
    WrongState,
)
from tuneup.clients.google import Json
from tuneup.clients.waiting import tries
from tuneup.plan.workload import GOOGLE_STACK_LABEL

RUN_LABEL = "tuneup-run"
REQUEST_LABEL = "tuneup-request"

_IDENTITY = (GOOGLE_STACK_LABEL, RUN_LABEL, REQUEST_LABEL)
_ENDED = {"SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED"}
# Google documents none of these delays, so they are allowances.
_LIST_LAG_SECONDS = 30
_SETTLE_SECONDS = 120
_STOP_SECONDS = 900
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class CustomJob:
    name: str
    state: str
    labels: Mapping[str, str]
    error: str | None = None
    created: datetime = field(default=_NEVER, compare=False)
    started: datetime | None = field(default=None, compare=False)
    ended: datetime | None = field(default=None, compare=False)
    timeout_seconds: float | None = field(default=None, compare=False)

    @property
    def active(self) -> bool:
        """A state that is new to us counts, since it may be billing."""
        return self.state not in _ENDED


def _parsed(job: Json) -> CustomJob:
    def time(key: str) -> datetime | None:
        return datetime.fromisoformat(job[key]) if key in job else None

    timeout = job.get("jobSpec", {}).get("scheduling", {}).get("timeout")
    return CustomJob(
        name=job["name"],
        state=str(job.get("state", "UNSPECIFIED")).removeprefix("JOB_STATE_"),
        labels=job.get("labels", {}),
        error=job.get("error", {}).get("message") or None,
        created=time("createTime") or _NEVER,
        started=time("startTime"),
        ended=time("endTime"),
        timeout_seconds=float(timeout.removesuffix("s")) if timeout else None,
    )


def _age_order(job: CustomJob) -> tuple[datetime, str]:
    return job.created, job.name


class CustomJobs:
    def __init__(self, access: VertexAccess, *, patience: float = 120) -> None:
        """`patience` is for how many seconds a call is retried through passing errors."""
        self._api = Api(access, patience)
        self._patience = patience
        self._path = f"projects/{access.project}/locations/{access.region}/customJobs"

    def list(self, labels: Mapping[str, str]) -> builtins.list[CustomJob]:
        """The jobs that have all these labels, oldest first."""
        query = {"filter": " AND ".join(f'labels.{k}="{v}"' for k, v in labels.items())}
        jobs: dict[str, CustomJob] = {}  # by name, as one may move between pages
        while True:
            page = self._api.call("GET", self._path, params=query)
            jobs |= {job["name"]: _parsed(job) for job in page.get("customJobs", [])}
            if not page.get("nextPageToken"):
                break
            query["pageToken"] = page["nextPageToken"]
        # Checked again here, because what this returns may be deleted.
        ours = (job for job in jobs.values() if labels.items() <= job.labels.items())
        return sorted(ours, key=_age_order)

    def get(self, name: str) -> CustomJob | None:
        try:
            return _parsed(self._api.call("GET", name))
        except Missing:
            return None

    def submit(self, request: Json) -> CustomJob:
        """The one job for this request: an earlier one if there is any, or else a new one."""
        if absent := [key for key in _IDENTITY if not request.get("labels", {}).get(key)]:
            raise VertexError(
                f"The request for the job {request.get('displayName')!r} lacks the labels "
                f"{', '.join(absent)}, so a retry could not find the job and would pay for "
                "another. Give each a value."
            )
        for _ in tries(_SETTLE_SECONDS):
            try:
                self._remove_orphans(request["labels"])
                job = self._adoptable(request["labels"])
                doubtful = False
                if job is None:
                    job, doubtful = self._start(request)
                break
            except Settling as error:
                last = error
        else:
            raise last
        try:
            return self._only(job, doubtful=doubtful)
        except VertexError as error:
            raise VertexError(
                f"{error}\n{job.name} has started. Run `pulumi up` again to adopt it: "
                "until then, `pulumi destroy` would leave it running."
            ) from None

    def remove(self, name: str) -> None:
        """Returns once the job has stopped and its record is gone."""
        for _ in tries(_STOP_SECONDS):
            job = self.get(name)
            if job is None:
                return
            try:
                if job.state == "CANCELLING" or (job.active and self._cancel(name)):
                    continue
                self._await(self._api.call("DELETE", name), name)
            except (Missing, WrongState):
                continue  # the next look says whether it has gone
            return
        raise _still_there(name)

    def _cancel(self, name: str) -> bool:
        try:
            self._api.call("POST", f"{name}:cancel", json={})
        except WrongState:  # it has just ended, or ended in a state that is new to us
            return False
        return True

    def _await(self, operation: Json, name: str) -> None:
        for _ in tries(_STOP_SECONDS):
            if not operation.get("done"):
                operation = self._api.call("GET", operation["name"])
            if "error" in operation and self.get(name):
                reason = operation["error"].get("message")
                raise VertexError(f"Vertex AI did not delete {name} ({reason}). Try again.")
            if operation.get("done"):
                return
        raise _still_there(name)

    def _remove_orphans(self, labels: Mapping[str, str]) -> None:
        """What an interrupted create started, if the run's settings have changed since."""
        for job in self.list({key: labels[key] for key in (GOOGLE_STACK_LABEL, RUN_LABEL)}):
            if job.active and job.labels.get(REQUEST_LABEL) != labels[REQUEST_LABEL]:
                self.remove(job.name)

    def _same(self, labels: Mapping[str, str]) -> builtins.list[CustomJob]:
        return self.list({key: labels[key] for key in _IDENTITY})

    def _adoptable(self, labels: Mapping[str, str]) -> CustomJob | None:
        """A failed job counts too: only a new attempt may pay again."""
        return next(filter(None, map(self._uncancelled, self._same(labels))), None)

    def _uncancelled(self, listed: CustomJob) -> CustomJob | None:
        """Asks for the job itself, because a list may still show one that has gone."""
        for _ in tries(_STOP_SECONDS):
            job = self.get(listed.name)
            if job is None or job.state == "CANCELLED":
                return None
            if job.state != "CANCELLING":
                return job
        raise _still_there(listed.name)

    def _start(self, request: Json) -> tuple[CustomJob, bool]:
        """The job, and whether another POST of ours may have started one too."""
        unanswered = 0
        try:
            for _ in tries(self._patience):
                try:
                    job = _parsed(self._api.call_once("POST", self._path, json=request))
                except Passing as error:
                    last = error
                else:
                    return job, unanswered > 0
                unanswered += isinstance(last, Unanswered)
                for _ in tries(_LIST_LAG_SECONDS if isinstance(last, Unanswered) else 0):
                    # Even after a plain refusal: the quota may have gone to our own job.
                    if found := self._adoptable(request["labels"]):
                        # It may be an earlier create's, with ours still to show.
                        return found, unanswered > 0
            raise last
        except VertexError as error:
            if not unanswered:
                raise
            raise type(error)(
                f"{error}\nThe job may have started all the same. Run `pulumi up` again to adopt "
                "it: until then, `pulumi destroy` would leave it running."
            ) from None

    def _only(self, job: CustomJob, *, doubtful: bool) -> CustomJob:
        """Keeps the oldest job of the request, and removes its duplicates."""
        listed: builtins.list[CustomJob] = []
        # A list that shows this job should show any older one. With a POST unaccounted for, a
        # newer one may yet appear, so watch for the whole time.
        for _ in tries(_LIST_LAG_SECONDS):
            listed = self._same(job.labels)
            if not doubtful and any(other.name == job.name for other in listed):
                break
        others = (self._uncancelled(other) for other in listed if other.name != job.name)
        oldest, *duplicates = sorted([job, *filter(None, others)], key=_age_order)
        for duplicate in duplicates:
            self.remove(duplicate.name)
        self._remove_orphans(job.labels)  # the first list may have been too early to show one
        return oldest


def _still_there(name: str) -> VertexError:
    return VertexError(
        f"{name} has not stopped and gone after {_STOP_SECONDS // 60} minutes. "
        f"See `gcloud ai custom-jobs describe {name}`, then try again."
    )
