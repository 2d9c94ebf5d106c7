"""Let the pods of a cluster outside GKE reach Google Cloud with their own Kubernetes tokens."""

import json
from collections.abc import Collection, Sequence

import pulumi
import pulumi_gcp as gcp
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.backends.volumes import LOGIN_FILE, LOGIN_FOLDER, TOKEN_FILE
from tuneup.components.identity import Trust
from tuneup.observe.google import POOL_PROVIDER
from tuneup.plan.stack import Plan
from tuneup.plan.workload import STACK_LABEL


class FederationComponent(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        plan: Plan,
        trust: Trust,
        *,
        issuer: str,
        keys: str | None,
        adopt: Collection[str],
        after: Sequence[pulumi.Resource],
        opts: ResourceOptions,
    ) -> None:
        """`adopt` says which of `pool` and `provider` this stack made earlier."""
        super().__init__("tuneup:index:Federation", name, None, opts)
        project, names = plan.stack.google.project, plan.names

        def kept(kind: str, path: str, *dependencies: pulumi.Resource) -> ResourceOptions:
            """Options that keep it on destroy. That is free, and a deleted one blocks its id."""
            existing = f"projects/{project}/locations/global/workloadIdentityPools/{path}"
            return ResourceOptions(
                parent=self,
                depends_on=[*after, *dependencies],
                retain_on_delete=True,
                import_=existing if kind in adopt else None,
            )

        pool = gcp.iam.WorkloadIdentityPool(
            name,
            project=project,
            workload_identity_pool_id=trust.pool,
            description=f"The cluster of the tuneup stack {names.stack}",
            opts=kept("pool", trust.pool),
        )
        gcp.iam.WorkloadIdentityPoolProvider(
            name,
            project=project,
            workload_identity_pool_id=trust.pool,
            workload_identity_pool_provider_id=POOL_PROVIDER,
            attribute_mapping={"google.subject": "assertion.sub"},
            oidc=gcp.iam.WorkloadIdentityPoolProviderOidcArgs(
                issuer_uri=issuer,
                # The default one holds the project's number, which `tuneup render` cannot know.
                allowed_audiences=[trust.pool],
                jwks_json=keys,
            ),
            opts=kept("provider", f"{trust.pool}/providers/{POOL_PROVIDER}", pool),
        )
        credentials = {
            "type": "external_account",
            "audience": f"{trust.path}/providers/{POOL_PROVIDER}",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": {"file": f"{LOGIN_FOLDER}/{TOKEN_FILE}"},
        }
        kubernetes.core.v1.ConfigMap(
            name,
            metadata={
                "name": names.login_config,
                "namespace": names.namespace,
                "labels": {STACK_LABEL: names.stack},
            },
            data={LOGIN_FILE: json.dumps(credentials, indent=2)},
            opts=ResourceOptions(parent=self, depends_on=after),
        )
        self.register_outputs({})
