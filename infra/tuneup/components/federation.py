"""Let the pods of a cluster outside GKE reach Google Cloud with their own Kubernetes tokens."""

import json
from collections.abc import Collection

import pulumi
import pulumi_gcp as gcp
import pulumi_kubernetes as kubernetes
from pulumi import ResourceOptions

from tuneup.backends.volumes import LOGIN_FILE, LOGIN_FOLDER, TOKEN_FILE
from tuneup.components.base import Component, Resources
from tuneup.components.identity import Trust
from tuneup.components.namespace import metadata_of
from tuneup.observe.cluster_files import federation_keys
from tuneup.observe.google import POOL_PROVIDER
from tuneup.plan.names import pool_path
from tuneup.plan.stack import Plan


def declare_federation(
    plan: Plan,
    trust: Trust,
    issuer: str,
    adopt: Collection[str],
    after: Resources,
    opts: ResourceOptions,
) -> pulumi.Resource:
    """`adopt` says which of `pool` and `provider` this stack made earlier."""
    name = "federation"
    provider = f"/providers/{POOL_PROVIDER}"
    with Component("tuneup:index:Federation", name, opts) as group:

        def kept(kind: str, path: str, *others: pulumi.Resource) -> ResourceOptions:
            """Options that keep it on destroy. That is free, and a deleted one blocks its id."""
            existing = pool_path(plan.project, trust.pool) + path if kind in adopt else None
            return group.child(*after, *others, retain_on_delete=True, import_=existing)

        pool = gcp.iam.WorkloadIdentityPool(
            name,
            project=plan.project,
            workload_identity_pool_id=trust.pool,
            description=f"The cluster of the tuneup stack {plan.names.stack}",
            opts=kept("pool", ""),
        )
        gcp.iam.WorkloadIdentityPoolProvider(
            name,
            project=plan.project,
            workload_identity_pool_id=trust.pool,
            workload_identity_pool_provider_id=POOL_PROVIDER,
            attribute_mapping={"google.subject": "assertion.sub"},
            oidc=gcp.iam.WorkloadIdentityPoolProviderOidcArgs(
                issuer_uri=issuer,
                # The default one holds the project's number, which `tuneup render` cannot know.
                allowed_audiences=[trust.pool],
                jwks_json=federation_keys(plan.stack),
            ),
            opts=kept("provider", provider, pool),
        )
        credentials = {
            "type": "external_account",
            "audience": trust.path + provider,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": {"file": f"{LOGIN_FOLDER}/{TOKEN_FILE}"},
        }
        data = {LOGIN_FILE: json.dumps(credentials, indent=2)}
        metadata = metadata_of(plan.names.login_config, plan)
        kubernetes.core.v1.ConfigMap(name, metadata=metadata, data=data, opts=group.child(*after))
    return group
