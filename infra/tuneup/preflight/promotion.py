"""May this stack pull a prebuilt image that lies in another project's registry?"""

from collections.abc import Iterator

from tuneup.observe import Unknown
from tuneup.observe.deployment import Surroundings
from tuneup.observe.pullers import RepositoryPlace
from tuneup.plan.names import account_address
from tuneup.plan.stack import Plan


def warnings(plan: Plan, facts: Surroundings) -> Iterator[str]:
    """Only a warning, because a grant on the project or through a group would serve as well."""
    place = RepositoryPlace.of(plan.stack.config.image.prebuilt or "")
    granted, needed = facts.pullers, _pullers(plan, facts)
    if place is None or granted is None or not needed:
        return
    where = f"the repository {place.name} of {place.project}"
    remedy = "in tuneup:registry.pull_accounts of the stack that made it, and deploy that first."
    if isinstance(granted, Unknown):
        yield f"Not checked: who may pull from {where}. {granted.reason} List {needed} {remedy}"
    elif missing := [each for each in needed if f"serviceAccount:{each}" not in granted]:
        yield f"This stack's runs have no grant to pull from {where}. List {missing} {remedy}"


def _pullers(plan: Plan, facts: Surroundings) -> list[str]:
    """The accounts that pull: the nodes' and Vertex AI's service agent, and never a run's own."""
    if facts.project is None:
        return []
    number, cluster = facts.project.number, plan.stack.config.cluster
    accounts = []
    if cluster and cluster.create:
        accounts.append(account_address(plan.names.node_account, str(plan.stack.google.project)))
    elif facts.gke:
        accounts += facts.gke.node_addresses(number)
    if plan.on_vertex:
        accounts.append(f"service-{number}@gcp-sa-aiplatform.iam.gserviceaccount.com")
    return sorted(set(accounts))
