"""The Pulumi program: check the stack, look at what exists, and declare the plan."""

import functools
import gc
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pulumi
from pulumi import ResourceOptions

from tuneup.backends.vertex.backend import vertex_site
from tuneup.components.buckets import Buckets
from tuneup.components.cluster import ReadyCluster, declare_cluster
from tuneup.components.run import RunComponent
from tuneup.config.load import TOKEN_KEY
from tuneup.config.sources import RawStack, from_engine, laid_over
from tuneup.image.cloud_build import CloudBuild
from tuneup.observe.deployment import Surroundings, observe_for_deploying
from tuneup.pipeline import plan_and_check
from tuneup.plan.bootstrap import BootstrapPlan
from tuneup.plan.stack import Plan, RunPlan
from tuneup.preflight.checked import Checked
from tuneup.preflight.finished import attempt_to_record
from tuneup.providers.completion import Completion
from tuneup.providers.image import Image
from tuneup.views import plan as views
from tuneup_trainer.spec import BadInput

# With any other status, Pulumi adds that "an unhandled error occurred".
_ERROR_WAS_SHOWN = 32

Declared = list[tuple[RunPlan, list[pulumi.Resource]]]
"""Each run, with what a user of its output must wait for."""


def run() -> None:
    gc.set_threshold(100_000)  # Nearly all that this short process makes, it keeps.
    deploy({})


def deploy(settings: dict[str, Any], after: Sequence[pulumi.Resource] = ()) -> Declared:
    """Check the stack and declare its resources. `settings` are laid over the stack file's."""
    token = pulumi.Config("tuneup").get_secret("hf_token")
    try:
        raw = from_engine(pulumi.get_project(), pulumi.get_stack())
        checked = _check(replace(raw, values=laid_over(raw.values, settings)))
    except BadInput as error:
        _report(views.refusal_as_json(error))
        pulumi.error(views.describe_faults(error.faults))
        sys.exit(_ERROR_WAS_SHOWN)
    _report(views.plan_as_json(checked))
    notes, warnings = views.preview_messages(checked)
    if notes:
        pulumi.info(notes)
    for warning in warnings:
        pulumi.warn(warning)

    plan, facts = checked.plan, checked.facts
    assert facts is not None
    if bootstrap := plan.stack.config.bootstrap:
        _declare_bootstrap(BootstrapPlan(plan.stack, bootstrap, plan.names), facts)
        return []
    return _declare(checked, facts, token, after)


def _check(raw: RawStack) -> Checked:
    # The token in clear is only for looking at the model hub. Resources get it as a secret.
    plain = pulumi.runtime.get_config(TOKEN_KEY)
    look = functools.partial(observe_for_deploying, _stack_name())
    return plan_and_check(raw, offline=False, token=plain, look=look)


def _stack_name() -> str:
    """The stack's name for the Pulumi CLI, which is a full name only on Pulumi Cloud."""
    owner, stack = pulumi.get_organization(), pulumi.get_stack()
    return stack if owner in ("", "organization") else f"{owner}/{pulumi.get_project()}/{stack}"


def _report(document: dict[str, Any]) -> None:
    if file := os.environ.get(views.REPORT_FILE):
        Path(file).write_text(json.dumps(document, default=str), encoding="utf-8")


def _declare_bootstrap(plan: BootstrapPlan, facts: Surroundings) -> None:
    from tuneup.components.bootstrap import BootstrapComponent

    assert facts.project is not None
    declared = BootstrapComponent("bootstrap", plan, facts.project.number)
    pulumi.export("secrets_provider", declared.secrets_provider)
    pulumi.export("github_variables", declared.variables)


def _declare(
    checked: Checked,
    facts: Surroundings,
    token: pulumi.Output[str] | None,
    after: Sequence[pulumi.Resource],
) -> Declared:
    plan, finished = checked.plan, checked.finished
    settings = plan.stack.config.cluster
    apis = [*_apis(plan), *after]
    buckets = Buckets("buckets", plan, facts=facts, after=apis)
    cluster = declare_cluster(plan, settings, facts, token, apis) if settings else ReadyCluster({})
    registry = _registry(plan, cluster, apis)
    trainers: dict[str, pulumi.Input[str]] = {
        variant: _image(plan, variant, facts, registry) for variant in plan.variants
    }
    shared_access = _shared_access(plan, token, [*apis, *buckets.ready])

    runs = []
    for run in plan.runs.values():
        place = cluster if run.workload.in_cluster else ReadyCluster(vertex_site(plan))
        uploads = [buckets.uploads[each.digest] for each in run.to_upload]
        runs.append(
            RunComponent(
                plan,
                run,
                images={**facts.digests, **trainers},
                site=place.site,
                trust=place.trust,
                finished=run.name in finished,
                workloads=facts.workloads,
                after=[*buckets.ready, *shared_access, *place.before_identities],
                workload_after=[*registry.ready, *uploads, *place.before_workloads],
                opts=ResourceOptions(providers=cluster.providers),
            )
        )
    awaited = [(x.run, x.workload) for x in runs if x.workload and x.run.settings.wait]
    waiting = [Completion("wait", plan, awaited, finished)] if awaited else []
    for declared in runs:
        declared.record_ending(attempt_to_record(checked.subject, facts, declared.run), waiting)

    preferred = (trainers[variant] for variant in ["cuda", "cuda12", "cpu"] if variant in trainers)
    pulumi.export("image", next(preferred, None))
    for section in ["runs", "benchmarks"]:
        pulumi.export(section, {run.name: run.outputs for run in plan.section(section)})
    # So that a later preview can say which setting starts or stops a run.
    pulumi.export("settings", views.settings_as_json(plan))
    return [(x.run, [x, *waiting] if x.run.settings.wait else [x]) for x in runs]


def _apis(plan: Plan) -> list[pulumi.Resource]:
    if not (plan.stack.on_google and plan.stack.config.enable_apis):
        return []
    from tuneup.components.google import Apis

    return [Apis("apis", plan)]


def _shared_access(
    plan: Plan, token: pulumi.Output[str] | None, after: list[pulumi.Resource]
) -> list[pulumi.Resource]:
    """What several runs use to reach Google Cloud or the model hub."""
    if not plan.stack.on_google:
        return []
    from tuneup.components import google

    cluster, options = plan.stack.config.cluster, ResourceOptions(depends_on=after)
    resources: list[pulumi.Resource] = []
    if token is not None and plan.on_vertex:
        resources.append(google.ManagedToken("hf-token", plan, token, options))
    if cluster and cluster.key_secret and cluster.key_secret.account:
        resources += google.grant_key_account(plan, cluster.key_secret.account, options)
    return resources


@dataclass(frozen=True)
class _Registry:
    address: pulumi.Input[str]
    ready: list[pulumi.Resource]
    cloud_build: CloudBuild | None = None


def _registry(plan: Plan, cluster: ReadyCluster, apis: list[pulumi.Resource]) -> _Registry:
    """The registry is declared beside a prebuilt image too, as earlier runs may pin its images."""
    address = plan.stack.config.registry.address
    if address or not plan.stack.on_google:
        return _Registry(address or "", [])
    from tuneup.components.registry import RegistryComponent

    after = [*apis, *cluster.before_pulls]
    registry = RegistryComponent("registry", plan, node_accounts=cluster.node_accounts, after=after)
    return _Registry(registry.address, [registry], registry.cloud_build)


def _image(plan: Plan, variant: str, facts: Surroundings, registry: _Registry) -> pulumi.Input[str]:
    settings = plan.stack.config.image
    if settings.prebuilt:
        return facts.digests[settings.prebuilt]
    return Image(
        variant,
        repository=pulumi.Output.concat(registry.address, "/trainer"),
        base=settings.base,
        builder=registry.cloud_build or settings.builder,
        rebuild=settings.rebuild,
        opts=ResourceOptions(depends_on=registry.ready),
    ).reference
