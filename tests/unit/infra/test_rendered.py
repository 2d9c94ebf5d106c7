"""`rendered/` holds the example stacks' manifests, so that a change to them shows in a review.

Running this module writes them again. The state in tests/releases is what guards upgrades.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from tests.support.stacks import SHIPPED, shipped
from tuneup.config.sources import from_file
from tuneup.pipeline import plan_and_check
from tuneup.views import plan as views

FOLDER = Path(__file__).with_name("rendered")
STACKS = sorted(set(SHIPPED) - {"bootstrap", "local"})
REGENERATE = "./dev run python -m tests.unit.infra.test_rendered"


def manifests(stack):
    with TemporaryDirectory() as folder:
        file = Path(folder, f"Pulumi.{stack}.yaml")
        file.write_text(yaml.safe_dump({"config": shipped(stack)}, sort_keys=False))
        return views.manifests(plan_and_check(from_file(file), offline=True).plan)


@pytest.mark.parametrize("stack", STACKS)
def test_an_examples_manifests_are_the_saved_ones(stack):
    saved = (FOLDER / f"{stack}.yaml").read_text()
    assert manifests(stack) == saved, f"If the change is meant, run `{REGENERATE}`."


if __name__ == "__main__":
    for name in STACKS:
        (FOLDER / f"{name}.yaml").write_text(manifests(name))
