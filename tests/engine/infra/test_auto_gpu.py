"""`gpu: auto` on the real engine."""

from tests.support.mocks import preview_under_mocks
from tests.support.project import needs_sandbox
from tests.support.stacks import settings

pytestmark = needs_sandbox


def test_the_choice_outlives_a_destroy_and_a_change_of_prices(project):
    def gpu_of(job):
        return job["spec"]["template"]["spec"]["nodeSelector"]["cloud.google.com/gke-accelerator"]

    auto = {"compute": {"gpu": "auto"}}
    project.configure(settings(auto))
    assert ("create", "ChosenGpu") in project.up().changes
    assert gpu_of(project.jobs()["reviews"]) == "nvidia-l4"

    project.destroy()
    project.configure(settings(auto, prices={"machines": {"a2-highgpu-1g": {"on_demand": 0.1}}}))
    (job,) = preview_under_mocks(project).inputs(":Job")
    assert gpu_of(job) == "nvidia-l4"
