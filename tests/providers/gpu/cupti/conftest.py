import pytest

from tests.support.cupti import CuptiProcess, FakeCupti


@pytest.fixture(scope="session")
def built_fake(tmp_path_factory):
    return FakeCupti(tmp_path_factory.mktemp("cupti"))


@pytest.fixture
def fake(built_fake):
    built_fake.reset()
    return built_fake


@pytest.fixture
def process():
    started = CuptiProcess()
    yield started
    started.end()


@pytest.fixture
def helper(fake, process):
    process.load(fake.folder)
    return process
