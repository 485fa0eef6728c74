import pytest
from hooks.calls import POLICY


@pytest.fixture
def guarded(project):
    project.policy(POLICY)
    return project.warm()
