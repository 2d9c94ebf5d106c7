"""The project's APIs, service accounts, IAM, and the token in Secret Manager."""

from collections.abc import Iterable

import pulumi
import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.plan.grants import Grant
from tuneup.plan.names import short_hash
from tuneup.plan.stack import Plan, RunPlan
from tuneup.plan.workload import GOOGLE_STACK_LABEL

_ALWAYS = ["artifactregistry", "cloudresourcemanager", "iam", "iamcredentials", "storage"]


class Apis(pulumi.ComponentResource):
    def __init__(self, name: str, plan: Plan, opts: ResourceOptions | None = None) -> None:
        super().__init__("tuneup:index:Apis", name, None, opts)
        config, cluster = plan.stack.config, plan.stack.config.cluster
        needed = {
            "cloudbuild": config.image.on_cloud_build,
            "cloudquotas": plan.stack.on_gke or plan.on_vertex,
            "container": plan.stack.on_gke,
            "compute": cluster and cluster.create,
            "containerfilesystem": cluster and cluster.create,  # image streaming
            "sts": cluster and cluster.federation,
            "aiplatform": plan.on_vertex,
            "secretmanager": plan.on_vertex and (config.hf_token or config.hf_secret),
        }
        for api in [*_ALWAYS, *(api for api in needed if needed[api])]:
            enable(api, str(plan.stack.google.project), ResourceOptions(parent=self))
        self.register_outputs({})


class ManagedToken(pulumi.ComponentResource):
    """The hub's token in Secret Manager. Jobs name its latest version, so it can be changed."""

    def __init__(
        self, name: str, plan: Plan, token: pulumi.Output[str], opts: ResourceOptions
    ) -> None:
        super().__init__("tuneup:index:ManagedToken", name)
        child = opts.merge(ResourceOptions(parent=self))
        secret = gcp.secretmanager.Secret(
            name,
            project=plan.stack.google.project,
            secret_id=plan.names.managed_token_secret,
            replication={"auto": {}},
            labels={GOOGLE_STACK_LABEL: plan.names.stack},
            opts=child,
        )
        gcp.secretmanager.SecretVersion(
            name, secret=secret.id, secret_data=token.apply(str.strip), opts=child
        )
        self.register_outputs({})


def enable(api: str, project: str, opts: ResourceOptions) -> pulumi.Resource:
    return gcp.projects.Service(
        api,
        project=project,
        service=f"{api}.googleapis.com",
        disable_on_destroy=False,  # the rest of the project uses them too
        opts=opts,
    )


def account(
    name: str, project: str, account_id: str, title: str, opts: ResourceOptions
) -> pulumi.Resource:
    return gcp.serviceaccount.Account(
        name, project=project, account_id=account_id, display_name=title, opts=opts
    )


def let_impersonate(
    run: RunPlan, project: str, pool: str, opts: ResourceOptions
) -> pulumi.Resource:
    """The run's Kubernetes account may act as its Google account."""
    workload = run.workload
    return gcp.serviceaccount.IAMMember(
        run.name,
        service_account_id=f"projects/{project}/serviceAccounts/{workload.google_account}",
        role="roles/iam.workloadIdentityUser",
        member=f"serviceAccount:{pool}[{workload.namespace}/{workload.account}]",
        opts=opts,
    )


def grant_secret(
    name: str, project: str, secret: str, member: str, opts: ResourceOptions
) -> pulumi.Resource:
    return gcp.secretmanager.SecretIamMember(
        name,
        project=project,
        secret_id=secret,
        role="roles/secretmanager.secretAccessor",
        member=member,
        opts=opts,
    )


def grant_access(
    name: str, member: str, grants: Iterable[Grant], opts: ResourceOptions, *, shared: bool = False
) -> list[pulumi.Resource]:
    """Additive bindings, which leave the rest of each bucket's policy alone.

    IAM keeps one copy of equal bindings. So the title of a condition on objects says whose it is.
    A grant on the bucket as a whole has one title for all, which keeps the policy short, and is
    never removed from a `shared` member, who may have had it before.
    """
    kept = opts.merge(ResourceOptions(retain_on_delete=shared))

    def condition(grant: Grant) -> gcp.storage.BucketIAMMemberConditionArgs | None:
        if grant.condition is None:
            return None
        whose = "" if grant.is_on_the_bucket else f" {short_hash(name)}"
        return gcp.storage.BucketIAMMemberConditionArgs(
            title=f"tuneup {grant.purpose}{whose}",
            expression=grant.condition,
            description=grant.description,
        )

    return [
        gcp.storage.BucketIAMMember(
            f"{name}/{grant.purpose}/{grant.bucket}",
            bucket=grant.bucket,
            role=grant.role,
            member=member,
            condition=condition(grant),
            opts=kept if grant.is_on_the_bucket else opts,
        )
        for grant in grants
    ]


def grant_key_account(plan: Plan, address: str, opts: ResourceOptions) -> list[pulumi.Resource]:
    """The runs share this account, so a grant that two of them need must be declared once."""
    return [
        binding
        for grant in dict.fromkeys(grant for run in plan.in_cluster for grant in run.grants)
        for binding in grant_access(
            f"key-{short_hash(grant.condition or '')}",
            f"serviceAccount:{address}",
            [grant],
            opts,
            shared=True,
        )
    ]
