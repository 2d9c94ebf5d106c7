"""Does the stack agree with what exists? These checks need the cloud, so only Pulumi makes them."""

from collections.abc import Iterator

from tuneup.observe import Unknown
from tuneup.observe.deployment import Surroundings
from tuneup.observe.storage import OwnerMark
from tuneup.plan.stack import Plan
from tuneup.plan.workload import STACK_LABEL
from tuneup_trainer.spec import Fault

_WOULD_DELETE = "would delete what this stack made, with all that is in it"


def faults(plan: Plan, facts: Surroundings) -> Iterator[Fault]:
    config = plan.stack.config
    if not config.namespace.create and not isinstance(facts.namespace_labels, Unknown):
        if facts.namespace_labels is None:
            remedy = "create it, or remove create: false"
            yield Fault("tuneup:namespace.name", plan.names.namespace, "does not exist", remedy)
        elif facts.namespace_labels.get(STACK_LABEL) == plan.names.stack:
            yield Fault("tuneup:namespace.create", False, _WOULD_DELETE, "remove this key")
    if facts.repository_owner == plan.names.stack:
        yield Fault("tuneup:registry.create", False, _WOULD_DELETE, "remove this key")
    yield from _secret_faults(plan, facts)
    yield from _bucket_faults(plan, facts)


def _secret_faults(plan: Plan, facts: Surroundings) -> Iterator[Fault]:
    """Without its Secret, a pod would hold its GPU and never start."""
    secret, keys = plan.stack.config.hf_secret, facts.secret_keys
    if secret is None or isinstance(keys, Unknown):
        return
    if keys is None:
        problem = f"is not a Secret in the namespace {plan.names.namespace}"
        yield Fault(
            "tuneup:hf_secret.name", secret.name, problem, "create it, or use tuneup:hf_token"
        )
    elif secret.key not in keys:
        problem = f"is not a key of {secret.name}"
        yield Fault("tuneup:hf_secret.key", secret.key, problem, f"use {', '.join(keys)}")


def _bucket_faults(plan: Plan, facts: Surroundings) -> Iterator[Fault]:
    names = plan.names
    for purpose, bucket in {"results": names.results_bucket, "data": names.data_bucket}.items():
        mark = facts.bucket_marks.get(bucket)
        if not isinstance(mark, OwnerMark):
            continue
        if bucket not in plan.created_buckets.values():
            if not mark.kept:
                remedy = "first run `pulumi up` with tuneup:storage.on_destroy set to keep"
                yield Fault(f"tuneup:storage.{purpose}.create", False, _WOULD_DELETE, remedy)
        elif mark.location != plan.bucket_location:
            problem = f"would move {bucket}, and a bucket cannot move"
            remedy = f"set it to {mark.location}"
            yield Fault("tuneup:storage.location", plan.bucket_location, problem, remedy)


def warnings(plan: Plan, facts: Surroundings) -> Iterator[str]:
    looked_for = {
        "the stack's Jobs": facts.jobs,
        "the namespace": facts.namespace_labels,
        "the Secret in tuneup:hf_secret": facts.secret_keys,
        **{f"who made {bucket}": mark for bucket, mark in facts.bucket_marks.items()},
    }
    for what, fact in looked_for.items():
        if isinstance(fact, Unknown):
            yield f"Not checked: {what}. {fact.reason}"
    if facts.gke and "cuda" in plan.variants:
        yield from facts.gke.cautions
    if any(run.settings.wait for run in plan.runs.values()) and not isinstance(facts.jobs, Unknown):
        for name, job in facts.jobs.items():
            if job.active and job.run not in plan.runs:
                yield (
                    f"{name} is removed only after the wait, and holds its node until then. "
                    "To stop it now, run `pulumi up` once without `wait`."
                )
