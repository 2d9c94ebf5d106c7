"""An Artifact Registry repository that the cluster's nodes, and other projects, may pull from."""

from collections.abc import Sequence

import pulumi
import pulumi_gcp as gcp
from pulumi import ResourceOptions

from tuneup.components.builder import Builder
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL


class RegistryComponent(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        plan: Plan,
        *,
        node_accounts: Sequence[str],
        after: Sequence[pulumi.Resource],
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("tuneup:index:Registry", name, None, opts)
        project, location = str(plan.stack.google.project), plan.registry_location
        repository, create = plan.names.repository, plan.stack.config.registry.create
        others = plan.stack.config.registry.pull_accounts
        address = f"{location}-docker.pkg.dev/{project.replace(':', '/')}/{repository}"
        self.address: pulumi.Input[str] = address
        if create:
            created = gcp.artifactregistry.Repository(
                name,
                project=project,
                location=location,
                repository_id=repository,
                format="DOCKER",
                labels={GOOGLE_STACK_LABEL: plan.names.stack},
                # Every image that tuneup publishes keeps a tag, so this never matches a pinned one.
                cleanup_policies=[
                    {
                        "id": "untagged",
                        "action": "DELETE",
                        "condition": {"tag_state": "UNTAGGED", "older_than": "2592000s"},
                    }
                ],
                # Another project's runs are pinned to images that would go with it.
                opts=ResourceOptions(parent=self, depends_on=after, protect=bool(others)),
            )
            self.address, after = created.registry_uri, [*after, created]
        for account in dict.fromkeys([*node_accounts, *others]):
            gcp.artifactregistry.RepositoryIamMember(
                f"pull-{account}",
                project=project,
                location=location,
                repository=repository,
                role="roles/artifactregistry.reader",
                member=f"serviceAccount:{account}",
                opts=ResourceOptions(
                    parent=self,
                    depends_on=after,
                    # A shared repository's grant to nodes may also be another stack's.
                    retain_on_delete=not create and account in node_accounts,
                ),
            )
        self.cloud_build = None
        if plan.stack.config.image.on_cloud_build:
            self.cloud_build = Builder(
                "builder", plan, after=after, opts=ResourceOptions(parent=self)
            ).site
        self.register_outputs({})
