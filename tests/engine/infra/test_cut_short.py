"""An `up` that is killed or interrupted. This tier has no node, so every Job goes on waiting."""

import json
import signal
import subprocess

from tests.support.project import (
    ended,
    eventually,
    kill_with_its_children,
    kubectl,
    needs_sandbox,
    uid,
)
from tests.support.stacks import RUN, settings

pytestmark = needs_sandbox

NAMES = ["paused", "edited", "moved", "removed", "kept"]


def forget_the_jobs(project):
    """Leave the state as a kill does that comes just after the Jobs were created."""
    state = json.loads(project.cli("stack", "export"))
    resources = state["deployment"]["resources"]
    resources[:] = [x for x in resources if not x["type"].endswith((":Job", ":GracefulStop"))]
    (project.folder / "state.json").write_text(json.dumps(state))
    project.cli("stack", "import", "--file", "state.json")


def shared(project, runs):
    """In a namespace that outlives the stack, and so takes no Job with it."""
    return settings(runs=runs, namespace={"name": project.namespace, "create": False})


def test_the_strays_of_a_killed_up_are_stopped_as_the_next_says(project):
    kubectl("create", "namespace", project.namespace)
    project.configure(shared(project, dict.fromkeys(NAMES, RUN)))
    project.up()
    before = project.jobs()
    forget_the_jobs(project)

    changes = {"paused": {"paused": True}, "edited": {"version": 2}, "kept": {}}
    changes["moved"] = {"compute": {"spot": True}}
    project.configure(shared(project, {name: RUN | change for name, change in changes.items()}))
    assert project.up().messages.count("is still running, and `up`") == 4
    after = project.jobs()
    assert kubectl("get", "jobs", "-n", project.namespace, "-o=name").count("\n") == 3
    assert {name: uid(job) == uid(before[name]) for name, job in after.items()} == {
        "edited": False,
        "moved": False,
        "kept": True,
    }


def test_no_job_outlives_destroy_after_a_real_kill(plain_project):
    project = plain_project
    kubectl("create", "namespace", project.namespace)
    project.configure(shared(project, {"reviews": RUN}))
    watch = ["kubectl", "get", "jobs", "-n", project.namespace, "--watch", "-o=name"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE) as jobs, project.start_up() as up:
        assert jobs.stdout.readline()
        kill_with_its_children(up)
        jobs.kill()
    project.cli("cancel", "--yes")
    project.destroy()
    eventually(lambda: not project.jobs(), seconds=30)


def test_ctrl_c_ends_the_wait_and_not_the_run(plain_project):
    project = plain_project
    project.configure(settings({"wait": True}))
    up = project.start_up()
    assert any("Ctrl-C ends the wait" in line for line in up.stdout)
    eventually(lambda: any(x["type"].endswith(":GracefulStop") for x in project.state()))
    assert up.poll() is None
    up.send_signal(signal.SIGINT)
    # The run's deadline is a day away, so a wait that went on would never end here.
    assert ended(up, seconds=120)[0] != 0
    job = project.jobs()["reviews"]
    assert "deletionTimestamp" not in job["metadata"]
    assert not job["status"].get("conditions")  # It has not ended, and is not suspended.
    assert not json.loads(project.cli("stack", "export"))["deployment"].get("pending_operations")
