"""The bootstrap stack's conditions, run through a CEL evaluator as a stand-in for Google's."""

import celpy
import pytest
import yaml

from sandbox.cache import ROOT
from tests.support.iam import CREATE, GET, LIST, allows
from tests.support.stacks import RUN, settings, shipped
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup.plan.bootstrap import IDENTITIES, BootstrapPlan
from tuneup.plan.grants import NODE_ROLES, Grant
from tuneup_trainer.spec import BadInput

MERGE = {
    "repository_id": "1023456789",
    "repository_owner_id": "87654321",
    "ref": "refs/heads/main",
    "event_name": "push",
    "run_id": "7",
}


def with_keys(**keys):
    config = shipped("bootstrap")
    return config | {"tuneup:bootstrap": config["tuneup:bootstrap"] | keys}


@pytest.fixture
def bootstrap(plan):
    def planned(**keys):
        whole = plan(with_keys(**keys), "bootstrap")
        return BootstrapPlan(whole.stack, whole.stack.config.bootstrap, whole.names)

    return planned


def identities_of(planned, token):
    environment = celpy.Environment()

    def value(text):
        program = environment.program(environment.compile(text))
        return program.evaluate({"assertion": celpy.json_to_cel(token)})

    if not value(planned.admission):
        return []
    paths = {f"{name}/{value(text)}" for name, text in planned.attributes.items()}
    return [identity for identity in IDENTITIES if planned.callers(identity) in paths]


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, ["preview", "deploy"]),
        ({"event_name": "workflow_dispatch"}, ["preview", "deploy"]),
        ({"event_name": "pull_request", "ref": "refs/pull/1/merge"}, ["preview"]),
        ({"event_name": "schedule"}, ["preview"]),
        ({"event_name": "pull_request_target"}, ["preview"]),
        ({"ref": "refs/heads/main-2"}, ["preview"]),
        ({"ref": "refs/tags/main"}, ["preview"]),
        ({"repository_id": "1"}, []),
        ({"repository_owner_id": "1"}, []),
    ],
)
def test_only_a_merge_or_a_manual_run_on_main_becomes_the_deployer(bootstrap, claims, expected):
    assert identities_of(bootstrap(), MERGE | claims) == expected


def test_a_preview_writes_no_state_and_a_deploy_all_but_the_bootstrap_stacks(bootstrap):
    planned = bootstrap()

    def may(identity, permission, name=None):
        binding, bucket = planned.on_state(identity), planned.state_bucket
        grant = Grant("state", bucket, binding.role, binding.condition)
        return allows([grant], permission, bucket, f".pulumi/{name}")

    state, lock = "stacks/tuneup/dev.json", "locks/organization/tuneup/dev/1.json"
    assert all(may(who, LIST) and may(who, GET, state) for who in IDENTITIES)
    assert [may("preview", CREATE, name) for name in [state, lock]] == [False, False]
    assert [may("deploy", CREATE, name) for name in [state, lock]] == [True, True]
    assert not may("deploy", CREATE, "stacks/tuneup/bootstrap.json")


@pytest.mark.parametrize("project", ["acme-ml-dev", "acme.example:google-xl"])
def test_a_preview_reads_the_stacks_buckets_and_no_others(bootstrap, plan, project):
    names = plan(settings() | {"gcp:project": project}, "a-stack-with-a-very-long-name").names
    bindings = bootstrap(bucket_prefixes=["acme-own-"]).on_project("preview", project)
    (binding,) = [each for each in bindings if "storage" in each.role]

    def reads(bucket):
        return allows([Grant("", bucket, binding.role, binding.condition)], GET, bucket, "file")

    assert all(map(reads, [names.results_bucket, names.data_bucket, "acme-own-results"]))
    assert not reads(f"{project}-terraform")


def test_the_deployer_administers_only_what_the_stacks_use(bootstrap):
    def roles(*uses):
        found = bootstrap(uses=list(uses)).on_project("deploy", "acme-ml-dev")
        return {each.role.removeprefix("roles/"): each.condition for each in found}

    wide = {"container.admin", "resourcemanager.projectIamAdmin", "secretmanager.admin"}
    assert not wide & roles("gke").keys()
    assert {"aiplatform.user", "iam.serviceAccountUser"} <= roles("vertex").keys()
    limit = roles("create_cluster")["resourcemanager.projectIamAdmin"]
    assert all(f'"{role}"' in limit for role in NODE_ROLES)


def test_names_that_google_would_not_give_again_never_change(bootstrap):
    planned = bootstrap()
    assert planned.state_bucket == "acme-ml-bootstrap-tuneup-bootstrap-state"
    assert planned.pool == "gh-tuneup-bootstrap-f225af"
    assert planned.account_id("preview") == "preview-tuneup-bootstra-f225af"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (with_keys(repository_id="acme/ml"), 'repository_id = "acme/ml": is a name'),
        (with_keys(branch="refs/heads/main"), "Use one such as main"),
        (with_keys(branch="main' || true"), "is not a branch's name"),
        (with_keys(projects=[]), "tuneup:bootstrap.projects"),
        (with_keys(bucket_prefixes=["acme-*"]), "without gs:// or *"),
        (with_keys(state_bucket="acme-reviews"), "is the state bucket"),
        (with_keys() | {"tuneup:runs": {"a": RUN}}, "tuneup:runs: does not go with"),
        (with_keys() | {"gcp:region": None}, "gcp:region: is missing"),
    ],
)
def test_a_mistake_is_refused(plan, config, expected):
    with pytest.raises(BadInput) as refused:
        plan(config, "bootstrap")
    assert expected in str(refused.value)


def test_sharing_a_project_with_deployed_stacks_is_called_out(stack_file):
    def warnings(config):
        return plan_and_check(from_file(stack_file(config, "bootstrap")), offline=True).warnings

    assert warnings(with_keys()) == []
    (warning,) = warnings(with_keys(projects=["acme-ml-bootstrap"]))
    assert "a project of its own" in warning


def test_the_shipped_cluster_role_only_reads_and_never_a_secret():
    rules = yaml.safe_load((ROOT / ".github/preview-rbac.yaml").read_text())["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list"}
    assert not {"secrets", "*"} & {kind for rule in rules for kind in rule["resources"]}
