"""The project's APIs, the registry, and IAM."""

from collections.abc import Iterable, Sequence

import pulumi
import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.observe.gke import GkeCluster
from tuneup.plan.grants import Grant

_APIS = [
    "artifactregistry",
    "cloudresourcemanager",
    "container",
    "iam",
    "iamcredentials",
    "storage",
]


class Apis(pulumi.ComponentResource):
    def __init__(self, name: str, project: str, opts: ResourceOptions | None = None) -> None:
        super().__init__("tuneup:index:Apis", name, None, opts)
        for api in _APIS:
            gcp.projects.Service(
                api,
                project=project,
                service=f"{api}.googleapis.com",
                disable_on_destroy=False,  # the rest of the project uses them too
                opts=ResourceOptions(parent=self),
            )
        self.register_outputs({})


class Registry(pulumi.ComponentResource):
    """An Artifact Registry repository that the cluster's nodes may pull from."""

    def __init__(
        self,
        name: str,
        *,
        repository: str,
        location: str,
        create: bool,
        cluster: GkeCluster,
        labels: dict[str, str],
        after: Sequence[pulumi.Resource],
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("tuneup:index:Registry", name, None, opts)
        project, location = cluster.project, location.lower()
        address = f"{location}-docker.pkg.dev/{project.replace(':', '/')}/{repository}"
        self.address: pulumi.Input[str] = address
        if create:
            created = gcp.artifactregistry.Repository(
                name,
                project=project,
                location=location,
                repository_id=repository,
                format="DOCKER",
                labels=labels,
                # Every image that tuneup publishes keeps a tag, so this never matches a pinned one.
                cleanup_policies=[
                    {
                        "id": "untagged",
                        "action": "DELETE",
                        "condition": {"tag_state": "UNTAGGED", "older_than": "2592000s"},
                    }
                ],
                opts=ResourceOptions(parent=self, depends_on=after),
            )
            self.address, after = created.registry_uri, [created]
        for account in cluster.node_accounts:
            gcp.artifactregistry.RepositoryIamMember(
                f"pull-{account}",
                project=project,
                location=location,
                repository=repository,
                role="roles/artifactregistry.reader",
                member=f"serviceAccount:{account}",
                # A shared repository's grant may also be another stack's.
                opts=ResourceOptions(parent=self, depends_on=after, retain_on_delete=not create),
            )
        self.register_outputs({})


def grant_access(
    name: str, member: str, grants: Iterable[Grant], opts: ResourceOptions
) -> list[pulumi.Resource]:
    """Additive bindings, which leave the rest of each bucket's policy alone."""
    return [
        gcp.storage.BucketIAMMember(
            f"{name}/{grant.purpose}/{grant.bucket}",
            bucket=grant.bucket,
            role=grant.role,
            member=member,
            condition={"title": f"tuneup {grant.purpose}", "expression": grant.condition}
            if grant.condition
            else None,
            opts=opts,
        )
        for grant in grants
    ]


def direct_member(cluster: GkeCluster, namespace: str, account: str) -> str:
    pools = f"projects/{cluster.project_number}/locations/global/workloadIdentityPools"
    subject = f"subject/ns/{namespace}/sa/{account}"
    return f"principal://iam.googleapis.com/{pools}/{cluster.workload_pool}/{subject}"


def impersonated_account(
    name: str, account_id: str, cluster: GkeCluster, user: str, opts: ResourceOptions
) -> tuple[str, pulumi.Resource]:
    """A Google account that the Kubernetes account `user` (NAMESPACE/NAME) may act as.

    Its address is derived, not read back, so that a first preview shows every grant in full.
    """
    domain, _, project = cluster.project.rpartition(":")
    email = f"{account_id}@{'.'.join(filter(None, [project, domain]))}.iam.gserviceaccount.com"
    account = gcp.serviceaccount.Account(
        name,
        project=cluster.project,
        account_id=account_id,
        display_name=f"tuneup run {name}",
        opts=opts,
    )
    binding = gcp.serviceaccount.IAMMember(
        name,
        service_account_id=f"projects/{cluster.project}/serviceAccounts/{email}",
        role="roles/iam.workloadIdentityUser",
        member=f"serviceAccount:{cluster.workload_pool}[{user}]",
        opts=opts.merge(ResourceOptions(depends_on=[account])),
    )
    return email, binding
