import uuid

import pytest

from sandbox.cluster import REGISTRY
from tests.support.images import push_stand_in_dependencies
from tests.support.project import Project
from tests.support.quick_project import QuickProject
from tests.support.staged_data import NO_HUB, stage_reviews


def _ready(project):
    push_stand_in_dependencies(project.registry)
    stage_reviews()
    project.environment |= NO_HUB
    return project


def _new_registry():
    return f"{REGISTRY}/{uuid.uuid4().hex}"


@pytest.fixture
def registry():
    return _new_registry()


@pytest.fixture
def project(tmp_path, registry):
    return _ready(QuickProject(tmp_path, registry=registry))


@pytest.fixture
def plain_project(tmp_path, registry):
    """With a passphrase, and processes that start as a user's do."""
    return _ready(Project(tmp_path, registry=registry))


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For several tests of one file, none of which changes what is deployed."""
    return _ready(QuickProject(tmp_path_factory.mktemp("shared"), registry=_new_registry()))
