"""Look things up in the stack's project, through Pulumi's Google provider."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pulumi_gcp as gcp

from tuneup.clients import NoAccess
from tuneup.plan.stack import Plan
from tuneup.plan.workload import GOOGLE_STACK_LABEL
from tuneup_trainer.spec import BadInput

POOL_PROVIDER = "cluster"
# Nothing can exist under an API that the stack has yet to enable.
_ABSENT = re.compile(r"not ?found|\b404\b|SERVICE_DISABLED|has not been used", re.IGNORECASE)


@dataclass(frozen=True)
class GoogleProject:
    number: str
    repository_owner: str | None
    """The stack that made the repository, if it was looked for."""
    account_titles: dict[str, str]
    """By run, the display name of each Google account that is said to exist."""
    federation: dict[str, str]
    """The state of the stack's identity `pool` and its `provider`, if they exist."""


def look_up(
    find: Callable[[], Any], key: str, value: str, remedy: str, *, may_be_absent: bool = False
) -> Any:
    try:
        return find()
    except Exception as error:  # Pulumi raises a bare Exception for a failed look-up
        absent = _ABSENT.search(str(error))
        if may_be_absent and absent:
            return None
        problem = f"could not be looked up ({' '.join(str(error).split())})"
        # Google answers alike for a project that is not there and for one that is not yours.
        refusal = BadInput if absent and key != "gcp:project" else NoAccess
        raise refusal.of(key, value, problem, remedy) from None


def observe_project(plan: Plan, *, own_repository: bool = False) -> GoogleProject:
    """`own_repository` also looks for a repository that the stack is to create."""
    project, secret = str(plan.stack.google.project), plan.stack.config.hf_secret
    number = look_up(
        lambda: gcp.organizations.get_project(project_id=project).number,
        "gcp:project",
        project,
        "check it, and run `gcloud services enable cloudresourcemanager.googleapis.com`",
    )
    if secret and plan.on_vertex:
        look_up(
            lambda: gcp.secretmanager.get_secret(project=project, secret_id=secret.name),
            "tuneup:hf_secret.name",
            secret.name,
            "create it in Secret Manager, where Vertex AI jobs look, or use tuneup:hf_token",
        )
    return GoogleProject(
        number=number,
        repository_owner=_repository_owner(plan, project, own_repository),
        account_titles={
            name: _account_title(project, run.google_account, run.key)
            for name, run in plan.runs.items()
            if run.google_account and not run.settings.accounts.create
        },
        federation=_federation(plan, project),
    )


def _repository_owner(plan: Plan, project: str, own: bool) -> str | None:
    if plan.stack.config.registry.create and not own:
        return None
    location, name = plan.registry_location, plan.names.repository
    found = look_up(
        lambda: gcp.artifactregistry.get_repository(location, project, name),
        "tuneup:registry.name",
        name,
        "check it and tuneup:registry.location",
        may_be_absent=own,
    )
    return dict(found.effective_labels or {}).get(GOOGLE_STACK_LABEL) if found else None


def _account_title(project: str, account: str, run_key: str) -> str:
    found = look_up(
        lambda: gcp.serviceaccount.get_account(account_id=account, project=project),
        f"{run_key}.accounts.google",
        account,
        "check it, or remove create: false",
    )
    return str(found.display_name)


def _federation(plan: Plan, project: str) -> dict[str, str]:
    cluster, pool = plan.stack.config.cluster, plan.names.identity_pool
    if not (cluster and cluster.federation):
        return {}
    place: dict[str, Any] = {"project": project, "workload_identity_pool_id": pool}
    finders: dict[str, Callable[[], Any]] = {
        "pool": lambda: gcp.iam.get_workload_identity_pool(**place),
        "provider": lambda: gcp.iam.get_workload_identity_pool_provider(
            **place, workload_identity_pool_provider_id=POOL_PROVIDER
        ),
    }
    remedy = "give whoever deploys roles/iam.workloadIdentityPoolAdmin"
    found = {
        kind: look_up(find, "tuneup:cluster.federation", pool, remedy, may_be_absent=True)
        for kind, find in finders.items()
    }
    return {kind: each.state for kind, each in found.items() if each}
