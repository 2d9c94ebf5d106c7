"""Who Cloud Build acts as, and where it finds the build's files and leaves its log."""

from collections.abc import Sequence

import pulumi
import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.components import google
from tuneup.image.cloud_build import CloudBuild
from tuneup.plan.grants import Grant
from tuneup.plan.names import account_address, fit
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL

_KEPT_DAYS = 30


class Builder(pulumi.ComponentResource):
    """Cloud Build's account. It has no role on the project, or on a bucket of data or results."""

    def __init__(
        self, name: str, plan: Plan, *, after: Sequence[pulumi.Resource], opts: ResourceOptions
    ) -> None:
        super().__init__("tuneup:index:Builder", name, None, opts)
        names, project = plan.names, str(plan.stack.google.project)
        # No run has a capital in its name, so the hash differs from that of a run called `build`.
        account_id = names.google_account("Build").lower()
        self.site = site = CloudBuild(
            project=project,
            account=account_address(account_id, project),
            bucket=fit(f"{project}-{names.stack}-builds", 63),
            endpoint=plan.stack.google.cloud_build_endpoint,
        )
        first = ResourceOptions(parent=self, depends_on=after)
        account = google.account(name, project, account_id, names.account_title("Build"), first)
        bucket = gcp.storage.Bucket(
            site.bucket,
            name=site.bucket,
            project=project,
            location=plan.bucket_location,
            uniform_bucket_level_access=True,
            public_access_prevention="enforced",
            lifecycle_rules=[{"action": {"type": "Delete"}, "condition": {"age": _KEPT_DAYS}}],
            force_destroy=True,
            labels={GOOGLE_STACK_LABEL: names.stack},
            opts=first,
        )
        member = f"serviceAccount:{site.account}"
        then = ResourceOptions(parent=self, depends_on=[*after, account, bucket])
        # Cloud Build asks for this role on a bucket of logs, which is why it has one of its own.
        google.grant_access(
            name, member, [Grant("build", site.bucket, "roles/storage.admin", None)], then
        )
        gcp.artifactregistry.RepositoryIamMember(
            name,
            project=project,
            location=plan.registry_location,
            repository=names.repository,
            role="roles/artifactregistry.writer",
            member=member,
            opts=then,
        )
        self.register_outputs({})
