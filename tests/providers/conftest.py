import pytest

from tests.support.machines import FakeCounters, Tree


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "machine")


@pytest.fixture
def counters():
    return FakeCounters()
