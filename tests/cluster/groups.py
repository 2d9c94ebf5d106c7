"""Watch and disturb a run of several pods."""

import json

from tests.cluster.pacing import slow_down
from tests.support.project import conditions, eventually, evict, log_of


def evict_midway(scene, run):
    """Evicts the second pod once the first has saved, and returns the pods as they were."""

    def saved():
        pods = scene.pods(run)
        return len(pods) == 2 and "Saved the checkpoint" in log_of(pods[0]) and pods

    pods = eventually(saved)
    slow_down(pods[1])  # or the run could finish before the eviction takes effect
    evict(pods[1])
    return pods


def wait_for_end(scene, kind, run):
    ends = {"Completed", "Succeeded", "Failed"}
    return eventually(lambda: conditions(scene.jobs(kind)[run]) & ends, seconds=900)


def result_of(output):
    return json.loads(output.read("result.json"))
