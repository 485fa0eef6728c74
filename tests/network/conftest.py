import pytest
from network_lab import Lab


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab
