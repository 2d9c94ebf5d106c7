"""Who a run is, to Kubernetes and to Google Cloud."""

from dataclasses import dataclass

import pulumi
from pulumi import ResourceOptions

from tuneup.components.kubernetes import KubernetesObject
from tuneup.plan.names import federated_subject
from tuneup.plan.stack import MANAGED_TOKEN, Plan, RunPlan, managed_token_secret
from tuneup.plan.workload import ID_LABEL, Workload


@dataclass(frozen=True)
class Trust:
    """The workload identity pool through which Google Cloud knows a cluster's accounts."""

    project_number: str
    pool: str
    is_gke: bool

    @property
    def path(self) -> str:
        pools = f"projects/{self.project_number}/locations/global/workloadIdentityPools"
        return f"//iam.googleapis.com/{pools}/{self.pool}"

    def principal(self, workload: Workload) -> str:
        subject = federated_subject(workload.namespace, workload.account)
        if self.is_gke:
            subject = f"ns/{workload.namespace}/sa/{workload.account}"
        return f"principal:{self.path}/subject/{subject}"


def declare_identity(
    plan: Plan, run: RunPlan, trust: Trust | None, opts: ResourceOptions
) -> list[pulumi.Resource]:
    """Declare a run's accounts and grants. Returns what its workload must wait for."""
    resources = _on_google(plan, run, trust, opts) if run.google_account or trust else []
    if run.workload.in_cluster and run.settings.accounts.create:
        resources.append(_kubernetes_account(run, opts))
    return resources


def _on_google(
    plan: Plan, run: RunPlan, trust: Trust | None, opts: ResourceOptions
) -> list[pulumi.Resource]:
    from tuneup.components import google

    workload, project = run.workload, str(plan.stack.google.project)
    member = trust.principal(workload) if trust else ""
    resources: list[pulumi.Resource] = []
    shared = not run.settings.accounts.create
    if run.google_account:
        member = f"serviceAccount:{workload.google_account}"
        if run.settings.accounts.create:
            title = plan.names.account_title(run.name)
            resources.append(google.account(run.name, project, run.google_account, title, opts))
            opts = opts.merge(ResourceOptions(depends_on=list(resources)))
            if trust and workload.in_cluster:
                resources.append(google.let_impersonate(run, project, trust.pool, opts))
    if MANAGED_TOKEN in workload.environment:
        secret = str(managed_token_secret(plan.stack, plan.names))
        kept = opts.merge(ResourceOptions(retain_on_delete=shared))
        resources.append(google.grant_secret(run.name, project, secret, member, kept))
    return [*resources, *google.grant_access(run.name, member, run.grants, opts, shared=shared)]


def _kubernetes_account(run: RunPlan, opts: ResourceOptions) -> pulumi.Resource:
    workload = run.workload
    metadata = {
        "name": workload.account,
        "namespace": workload.namespace,
        "labels": {key: value for key, value in workload.labels.items() if key != ID_LABEL},
    }
    if acts_as := workload.google_account:
        metadata["annotations"] = {"iam.gke.io/gcp-service-account": acts_as}
    manifest = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    return KubernetesObject(run.name, manifest, opts)
